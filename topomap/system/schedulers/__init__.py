"""Batch schedulers. A new one is a subclass of `Scheduler` and one line in `SCHEDULERS`."""

from topomap.system.schedulers import flux, grid_engine, lsf, simple, slurm

# The first that finds a job wins. Flux leads, because it is often started inside another scheduler's job.
SCHEDULERS = (
    flux.Flux(),
    slurm.Slurm(),
    simple.Pbs(),
    lsf.Lsf(),
    grid_engine.GridEngine(),
    simple.Oar(),
    simple.Cobalt(),
    simple.LoadLeveler(),
    simple.Pjm(),
    simple.HtCondor(),
    simple.AwsBatch(),
)
