"""Traffic: the value, the tracer's files, readers, collective models and analysis."""
