"""What the tests share: real MPI libraries, test beds and ways to run programs."""
