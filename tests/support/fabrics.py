"""Networks of the usual kinds, with hosts n0, n1 and so on. Speeds that are not given are unknown."""

import itertools
import math

import numpy as np

from topomap.machine.fabric import Fabric, Links


def fabric_of(hosts, switches, links, bandwidth=math.nan, latency_ns=math.nan):
    """`links` are pairs of vertices, in which switches follow the hosts. A speed is one for all, or one for each."""
    a, b = np.array(links).reshape(-1, 2).T
    speeds = (np.broadcast_to(speed, len(a)) for speed in (bandwidth, latency_ns))
    return Fabric(
        tuple(f"n{host}" for host in range(hosts)),
        tuple(f"s{switch}" for switch in range(switches)),
        Links(a, b, *speeds),
    )


def fat_tree(leaves, hosts_per_leaf, spines, **speeds):
    hosts = leaves * hosts_per_leaf
    down = [(host, hosts + host // hosts_per_leaf) for host in range(hosts)]
    up = itertools.product(range(hosts, hosts + leaves), range(hosts + leaves, hosts + leaves + spines))
    return fabric_of(hosts, leaves + spines, [*down, *up], **speeds)


def torus(shape, **speeds):
    """Hosts are cabled straight to each other. The first axis counts fastest, and each has at least three hosts."""
    hosts = np.arange(math.prod(shape)).reshape(shape, order="F")
    links = [np.stack([hosts, np.roll(hosts, -1, axis)], axis=-1).reshape(-1, 2) for axis in range(len(shape))]
    return fabric_of(hosts.size, 0, np.concatenate(links), **speeds)


def dragonfly(groups, chassis, blades, hosts_per_blade, **speeds):
    """As on a Cray XC: routers are joined along each chassis and across a group's, and one link joins two groups."""
    hosts = groups * chassis * blades * hosts_per_blade
    router = hosts + np.arange(groups * chassis * blades).reshape(groups, chassis, blades)
    links = [(host, hosts + host // hosts_per_blade) for host in range(hosts)]
    for line in (*router.reshape(-1, blades), *router.transpose(0, 2, 1).reshape(-1, chassis)):
        links += itertools.combinations(line, 2)
    links += [(router[a].flat[b], router[b].flat[a]) for a, b in itertools.combinations(range(groups), 2)]
    return fabric_of(hosts, router.size, links, **speeds)
