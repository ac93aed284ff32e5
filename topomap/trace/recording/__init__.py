"""Trace folders: the files that the tracer writes on each node, and how they become one `Traffic`."""
