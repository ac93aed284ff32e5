"""Measurement of nodes and networks."""
