"""Draws placement.png: the example's LAMMPS run in the default order and as planned."""

from pathlib import Path

from matplotlib.figure import Figure

import topomap

HERE = Path(__file__).resolve().parent
EXAMPLES = HERE.parents[1] / "examples"

traffic = topomap.load(EXAMPLES / "lammps-64.npz")
cluster = topomap.read_cluster(node=EXAMPLES / "node.xml", hosts="n[0-3]", fabric=EXAMPLES / "topology.conf")
plan = topomap.make_plan(traffic, cluster)

figure = Figure(figsize=(11.5, 4.9), layout="constrained")
before, after = figure.subplots(1, 2)
topomap.plot.matrix(traffic, plan, order="default", ax=before)
topomap.plot.matrix(traffic, plan, ax=after)
figure.savefig(HERE / "placement.png", dpi=140)
