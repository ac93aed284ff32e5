"""Readers of network descriptions. A new format is one module and one line in `formats.FORMATS`."""
