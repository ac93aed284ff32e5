"""Whatever topomap writes, it reads back the same."""

import csv
import dataclasses
import io

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from support.fuzzing_system import read_settings
from support.plans import plan_of
from support.readers import bytes_by_pair
from support.traces import timed, with_collective

import topomap
from topomap.base.indexes import parse_list
from topomap.launch.folder import write_plan
from topomap.launch.options import LaunchOptions, read_manifest
from topomap.launch.settings_file import format_settings
from topomap.machine.allowed import AllowedCpuset
from topomap.machine.cluster import AbstractTree, Cluster, Host
from topomap.machine.fabric import Fabric, HostMatrix, Links
from topomap.machine.node import Core, Domain, Gpu, Memory, Node
from topomap.machine.probed import (
    NETWORK_PROBE_FORMAT,
    NODE_PROBE_FORMAT,
    CorePair,
    NetworkProbe,
    NodeProbe,
    ProbePart,
    Route,
    Series,
)
from topomap.machine.profile import DevicePath, MemoryPath, Profile, Speed
from topomap.report.describe import as_csv
from topomap.system.environment import Variable
from topomap.system.nic import Nic
from topomap.trace.readers.formats import read_traffic
from topomap.trace.readers.options import ReadOptions
from topomap.trace.traffic import Traffic

CPUS = tuple(range(8))

few = settings(max_examples=20)

texts = st.text(max_size=8)
quantities = st.floats(1e-3, 1e15)
maybe_unknown = quantities | st.just(np.nan)
cpu_sets = st.sets(st.sampled_from(CPUS), min_size=1).map(lambda cpus: tuple(sorted(cpus)))
variable_names = st.from_regex(r"[A-Z_][A-Za-z0-9_]{0,8}", fullmatch=True)
variable_values = st.text(" \t'\"\\#$=,;`aé1", max_size=8)


def tuples_of(elements, least=0):
    return st.lists(elements, min_size=least, max_size=3).map(tuple)


allowances = st.builds(AllowedCpuset, st.none() | cpu_sets, st.none() | cpu_sets)
profiles = st.builds(
    Profile,
    levels=st.dictionaries(texts, st.builds(Speed, quantities, quantities), max_size=2),
    memory=tuples_of(
        st.builds(MemoryPath, st.just(0), st.just(0), quantities, quantities, quantities, st.none() | quantities)
    ),
    devices=tuples_of(st.builds(DevicePath, texts, st.just(0), quantities, quantities, quantities, st.booleans())),
)
nodes = st.builds(
    Node,
    cores=st.sampled_from([tuple(Core(CPUS[at : at + width]) for at in CPUS[::width]) for width in (1, 2)]),
    domains=st.just((Domain("package", CPUS),)),
    memories=st.tuples(st.builds(Memory, st.just(0), st.just(CPUS), st.integers(0, 2**50))),
    nics=tuples_of(st.builds(Nic, texts, cpu_sets, rate_bytes_per_s=quantities)),
    gpus=tuples_of(st.builds(Gpu, texts, cpu_sets, st.just("amd"), st.integers(0, 7))),
    model=texts,
    profile=profiles,
)
series = st.builds(
    Series, texts, st.dictionaries(texts, texts | st.integers(0, 99), max_size=2), *[tuples_of(quantities)] * 2
)
parts = st.builds(ProbePart, texts, quantities, quantities, tuples_of(series))


@st.composite
def fabrics(draw):
    hosts, switch = draw(tuples_of(texts, 1)), draw(texts)
    column, square = (arrays(float, (len(hosts),) * axes, elements=maybe_unknown) for axes in (1, 2))
    links = Links(np.arange(len(hosts)), np.full(len(hosts), len(hosts)), draw(column), draw(column))
    return Fabric(hosts, (switch,), links, draw(st.none() | st.builds(HostMatrix, square, square)))


@st.composite
def traffics(draw, most_bytes=2**63 - 1):
    ranks = draw(st.integers(1, 40))
    pair = st.tuples(*[st.integers(0, ranks - 1)] * 2)
    sent = draw(st.dictionaries(pair, st.tuples(st.integers(1, most_bytes), st.integers(-1, 2**40)), min_size=1))
    return Traffic.from_pairs(*zip(*(ends + amounts for ends, amounts in sent.items()), strict=True), ranks=ranks)


hosts = st.builds(Host, texts, st.integers(0, 1), allowances, st.none() | st.integers(1, 999))
clusters = st.one_of(
    st.builds(Cluster, st.tuples(nodes, nodes), tuples_of(hosts, 1), st.none() | fabrics(), named=st.booleans()),
    st.builds(Cluster, tree=st.builds(AbstractTree, st.tuples(st.integers(1, 99)), st.tuples(quantities))),
    st.builds(Cluster, distances=arrays(float, (3, 3), elements=quantities)),
)
layouts = st.lists(st.tuples(st.sampled_from(["n1", "n2.example.org", "n3"]), cpu_sets), min_size=1, max_size=6)


def reloaded(write, value, tmp_path_factory):
    path = tmp_path_factory.mktemp("stored") / "file"
    write(value, path)
    return topomap.load(path)


@few
@given(traffic=traffics(2**50), calls=st.integers(1, 2**30), note=texts, with_timing=st.booleans())
def test_traffic_comes_back(tmp_path_factory, traffic, calls, note, with_timing):
    if with_timing and (traffic.pairs.messages >= 0).all():
        traffic = timed([traffic, None, traffic], 0.25)
    traffic = dataclasses.replace(with_collective(traffic, "allreduce", 8, calls=calls), notes=(note,))
    assert reloaded(Traffic.save, traffic, tmp_path_factory) == traffic


@few
@given(traffic=traffics())
def test_traffic_comes_back_from_its_csv(tmp_path_factory, traffic):
    path = tmp_path_factory.mktemp("csv") / "file"
    path.write_text("".join(as_csv(traffic)))
    again = read_traffic(path, ReadOptions(ranks=traffic.ranks))
    for column in ("bytes", "messages"):
        assert bytes_by_pair(again, column) == bytes_by_pair(traffic, column)


@few
@given(cluster=clusters)
def test_a_cluster_comes_back(tmp_path_factory, cluster):
    assert reloaded(Cluster.save, cluster, tmp_path_factory) == cluster


@few
@given(
    probe=st.builds(
        NodeProbe,
        texts,
        nodes,
        allowances,
        st.dictionaries(texts, parts, max_size=2),
        core_pairs=tuples_of(st.builds(CorePair, st.just(0), st.integers(1, 7), texts, quantities, quantities)),
    )
)
def test_a_node_probe_comes_back(tmp_path_factory, probe):
    assert reloaded(NODE_PROBE_FORMAT.write, probe, tmp_path_factory).nodes == (probe,)


@few
@given(fabric=fabrics(), part=parts, misfit=quantities, samples=arrays(float, (1, 3), elements=maybe_unknown))
def test_a_network_probe_comes_back(tmp_path_factory, fabric, part, misfit, samples):
    route = Route("mpi", "tcp", [0], [len(fabric.hosts) - 1], [True], samples[:, 0], samples, samples * 2)
    probe = NetworkProbe(fabric, (route,), misfit, part)
    assert reloaded(NETWORK_PROBE_FORMAT.write, probe, tmp_path_factory).network == probe


@few
@given(layout=layouts, node=nodes, variables=tuples_of(st.builds(Variable, variable_names, variable_values)))
def test_a_plan_comes_back_from_its_folder_with_its_options(tmp_path_factory, layout, node, variables):
    plan = dataclasses.replace(plan_of(layout, (node, AllowedCpuset())), origin={"node": node.model})
    folder, options = tmp_path_factory.mktemp("plan"), LaunchOptions(variables=variables)
    write_plan(plan, folder, launcher="slurm", options=options)
    assert topomap.load(folder) == plan
    assert read_manifest(folder).options == options


@few
@given(layout=layouts, node=nodes)
def test_a_plan_s_csv_gives_each_rank_s_host_and_cpus(layout, node):
    rows = csv.DictReader(io.StringIO("".join(as_csv(plan_of(layout, (node, AllowedCpuset()))))))
    assert [(int(row["rank"]), (row["host"], parse_list(row["cpus"]))) for row in rows] == list(enumerate(layout))


@few
@given(st.dictionaries(variable_names, variable_values))
def test_settings_come_back(variables):
    assert read_settings(format_settings("openmpi4", {"why": variables}).encode()) == variables
