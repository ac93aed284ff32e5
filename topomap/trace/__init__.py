"""Traffic: the value, the recorder, readers, collective models and analysis."""
