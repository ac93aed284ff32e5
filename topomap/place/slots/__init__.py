"""Decides which sets of CPUs will hold a rank, before it is known which rank gets which."""
