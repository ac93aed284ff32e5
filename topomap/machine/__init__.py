"""Nodes, clusters and fabrics, and their readers."""
