"""The MPI libraries and their transports."""
