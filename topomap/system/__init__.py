"""What this system has: MPI library, launcher, batch allocation and shared libraries."""
