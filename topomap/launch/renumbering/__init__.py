"""Has the ranks of a job agree, inside MPI_Init, on a planner's order. docs/roll-call.md explains how."""
