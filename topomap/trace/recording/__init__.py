"""Trace folders: the files that the tracer writes on each host, and how they become one `Traffic`."""
