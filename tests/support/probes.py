"""Starts the network probe on the namespace cluster."""

import os

from support.commands import TOPOMAP
from topomap.machine.probe_folder import read_probes


def network_command(mpi, hosts, folder, *options):
    """A user's launch line, with one rank on each of `hosts`."""
    if mpi.launcher.startswith("openmpi"):
        placing = ["--host", ",".join(hosts), "--bind-to", "none", *["-x", "PYTHONPATH"] * ("PYTHONPATH" in os.environ)]
    else:
        placing = ["-hosts", ",".join(hosts), "-ppn", "1"]
    return ["mpiexec", *placing, "-n", len(hosts), *TOPOMAP, "probe", "network", "-o", folder, *options]


def probe_network(bed, mpi, hosts, folder, *options, **running):
    """Returns the `NetworkProbe`. `running` are the options of `Bed.run`."""
    bed.run(network_command(mpi, hosts, folder, *options), mpi=mpi, **running)
    return read_probes(folder).network


def switch_groups(fabric):
    """The names of the hosts on each switch that has any."""
    groups = {}
    for end, switch in zip(fabric.links.a.tolist(), fabric.links.b.tolist(), strict=True):
        if end < len(fabric.hosts):
            groups.setdefault(switch, []).append(fabric.hosts[end])
    return sorted(map(sorted, groups.values()))


def reshape(bed, host, rate):
    """Changes the rate at which one host's shaped eth0 sends."""
    shaper = ["tbf", "rate", rate, "burst", "16kb", "limit", "8mb"]
    bed.run(["tc", "qdisc", "change", "dev", "eth0", "root", *shaper], host=host)
