"""A plan as files and commands, and the check that a job obeyed it."""
