"""The placements that SimGrid judges: topomap's, Scotch's and a launcher's, for 1,024 ranks on 64 hosts."""

import numpy as np

from support import scotch_tools, simgrid
from support.planning import cluster_of, flows, plan_of

RANKS, HOSTS = 1024, 64
TORUS_SHAPE = (4, 4, 4)

PLATFORMS = {
    "fat tree": simgrid.fat_tree(leaves=8, hosts_per_leaf=8, spines=4),
    "torus": simgrid.torus(TORUS_SHAPE),
    "dragonfly": simgrid.dragonfly(groups=4, chassis=2, blades=4, hosts_per_blade=2),
}
PATTERNS = {
    "2D halo": lambda: simgrid.halo((32, 32)),
    "3D halo": lambda: simgrid.halo((16, 8, 8)),
    "transpose": lambda: simgrid.transpose(32),
    "irregular": lambda: simgrid.irregular(RANKS),
}


def placements(network, rows):
    """The host of each rank, by the name of the method."""
    fabric = PLATFORMS[network].fabric
    traffic, cluster = flows(RANKS, *rows), cluster_of("pack:2 core:8 pu:1", HOSTS, fabric=fabric)
    return {
        "topomap": plan_of(traffic, cluster).host,
        "--engine scotch": plan_of(traffic, cluster, engine="scotch").host,
        "scotch_gmap": scotch_tools.map_onto(fabric, rows, RANKS, TORUS_SHAPE if network == "torus" else None),
        "block": np.arange(RANKS) // (RANKS // HOSTS),
        "cyclic": np.arange(RANKS) % HOSTS,
    }
