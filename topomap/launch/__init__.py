"""A plan as files and commands: one module a launcher, library settings, running and verification."""

from topomap.launch.folder import write_plan
from topomap.launch.options import LaunchOptions

__all__ = ["LaunchOptions", "write_plan"]
