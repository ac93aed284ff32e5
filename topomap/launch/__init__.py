"""A plan as files and commands: its folder, library settings, and running, verifying and timing a job."""
