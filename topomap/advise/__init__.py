"""Library and system settings that a trace gives evidence for."""
