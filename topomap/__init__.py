"""Topology analysis and rank placement for MPI clusters."""
