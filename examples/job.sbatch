#!/bin/sh
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=2
#SBATCH --exclusive
#SBATCH --time=5

# Plans for whichever hosts this job was given, from an earlier trace, and launches.
# If the plan cannot be used, --fallback says so and launches without it.
topomap run --traffic trace --fallback -- ./halo 4 2 65536 20
