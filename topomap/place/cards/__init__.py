"""Gives each placed rank its network cards."""
