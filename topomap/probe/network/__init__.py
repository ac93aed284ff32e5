"""The network probe, which the user's launcher starts with one rank on each host."""
