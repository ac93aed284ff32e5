"""What a user or a site has told a library limits the plan, and the wrapper never overrides it."""

import dataclasses
import json
import os

import pytest
from support.nic_nodes import NODES, ethernet, infiniband, rank_environment, roce, write_node

import topomap
from topomap.base.errors import Notice
from topomap.launch import run as launching
from topomap.launch.context import LaunchContext
from topomap.launch.folder import write_plan
from topomap.launch.options import LaunchOptions
from topomap.machine.fabric import Fabric, Links
from topomap.machine.profile import Speed
from topomap.place.refit import refit
from topomap.system.environment import Variable
from topomap.system.launchers.detect import assumed_launcher

ALL = {"mlx5_0", "mlx5_1", "mlx5_2"}
ALL_PORTS = "mlx5_0:1,mlx5_1:1,mlx5_2:1"
ETHERNETS = [ethernet("eth0"), ethernet("eth1"), ethernet("eth10")]
quiet = pytest.mark.filterwarnings("ignore::topomap.base.errors.Notice")


@pytest.fixture(autouse=True)
def empty_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture
def cluster(tmp_path):
    def read(functions=NODES["three rails"], probed=()):
        found = topomap.read_cluster(node=write_node(functions, tmp_path / "node.xml"), hosts="n0,n1")
        rails = {name: Speed(2e3, gbit * 125e6) for name, gbit in dict(probed).items()}
        links = Links([0, 1], [2, 2], [1e9, 1e9], [1e3, 1e3])
        fabric = Fabric(("n0", "n1"), ("switch",), links, rails=rails, measured=True)
        return dataclasses.replace(found, fabric=fabric if probed else None)

    return read


@pytest.fixture
def written(tmp_path):
    def write(plan, options=None):
        write_plan(plan, tmp_path / "plan", launcher="slurm", force=True, options=options)
        return tmp_path / "plan"

    return write


def nics_of(plan):
    return {name for binding in plan.bindings for name in binding.nics}


def with_nics(plan, **changes):
    nics = tuple(dataclasses.replace(nic, **changes) for nic in plan.cluster.types[0].nics)
    types = (dataclasses.replace(plan.cluster.types[0], nics=nics),)
    return dataclasses.replace(plan, cluster=dataclasses.replace(plan.cluster, types=types))


@pytest.mark.parametrize(
    ("node", "kinds", "used"),
    [
        ("X722", {"irdma0": "iwarp"}, {"eth0"}),
        ("Chelsio", {"cxgb4_0": "iwarp"}, {"eth0"}),
        ("soft-iWARP", {"siw0": "iwarp"}, {"siw0"}),
        ("E810", {"irdma0": "unknown"}, {"irdma0"}),
        ("usNIC", {"usnic_0": "usnic"}, {"usnic_0"}),
        ("BXI", {"bxi0": "bxi"}, {"bxi0"}),
        ("Omni-Path", {"hfi1_0": "omnipath"}, {"hfi1_0"}),
        ("EFA", {"rdmap16s27": "efa"}, {"rdmap16s27"}),
        ("Slingshot", {"hsn0": "slingshot", "hsn1": "slingshot"}, {"hsn0", "hsn1"}),
        ("RoCE in a faster slot", {"mlx5_1": "roce"}, {"mlx5_0"}),
        ("faster RoCE", {"mlx5_1": "roce"}, {"mlx5_0"}),
        ("mixed ports", {"mlx4_0": "infiniband", "mlx4_0:1": "roce"}, {"mlx4_0"}),
        ("two ports", {"mlx4_0": "infiniband", "mlx4_0:2": "infiniband"}, {"mlx4_0", "mlx4_0:2"}),
    ],
)
def test_kinds_are_told_apart_and_ranked(node, kinds, used, cluster):
    machine = cluster(NODES[node])
    assert {nic.name: nic.fabric for nic in machine.types[0].nics}.items() >= kinds.items()
    assert nics_of(topomap.make_plan(4, machine)) == used


@pytest.mark.parametrize(
    ("probed", "used", "ucx"),
    [
        ({"mlx5_0": 90, "mlx5_1": 190}, "mlx5_1", "mlx5_1:1"),
        ({"mlx5_0": 90, "emlx5_1": 100}, "mlx5_0", "mlx5_0:1"),
        ({"mlx5_1": 190}, "mlx5_0", None),
    ],
    ids=["both by RDMA", "RoCE by TCP only", "InfiniBand not crossed"],
)
def test_only_a_probe_of_both_puts_roce_before_infiniband(probed, used, ucx, cluster, written):
    found = rank_environment(written(topomap.make_plan(4, cluster(NODES["faster RoCE"], probed))))
    assert (found["TOPOMAP_NICS"], found.get("UCX_NET_DEVICES")) == (used, ucx)


def test_hosts_that_name_their_nics_differently_each_get_their_own(tmp_path, written):
    (tmp_path / "nodes").mkdir()
    write_node([roce("mlx5_an0"), infiniband(0, "mlx5_ib0")], tmp_path / "nodes/n0.xml")
    write_node([roce("mlx5_1"), infiniband(0)], tmp_path / "nodes/n1.xml")
    folder = written(topomap.make_plan(4, topomap.read_cluster(node=tmp_path / "nodes", hosts="n0,n1")))
    for rank, name in ((0, "mlx5_ib0"), (3, "mlx5_0")):
        found = rank_environment(folder, rank)
        assert (found["TOPOMAP_NICS"], found["UCX_NET_DEVICES"]) == (name, f"{name}:1")


def test_a_plan_does_not_fit_hosts_where_its_nic_is_on_another_network(cluster):
    plan = topomap.make_plan(4, cluster([infiniband(0), roce("mlx5_1")]))
    with pytest.raises(topomap.TopomapError, match="expects mlx5_0 to be infiniband on port 1, not roce"):
        refit(plan, cluster([roce("mlx5_0"), infiniband(1)]))


@quiet
@pytest.mark.parametrize(
    ("node", "name", "value", "used"),
    [
        ("three rails", "UCX_NET_DEVICES", "mlx5_0:1,mlx5_1:1", {"mlx5_0", "mlx5_1"}),
        ("three rails", "UCX_NET_DEVICES", "^mlx5_1", {"mlx5_0", "mlx5_2"}),
        ("three rails", "UCX_NET_DEVICES", "mlx5_[1-2]:1", {"mlx5_1", "mlx5_2"}),
        ("three rails", "UCX_NET_DEVICES", "all", ALL),
        ("three rails", "UCX_NET_DEVICES", "eth0", {"eth0"}),
        ("three rails", "UCX_NET_DEVICES", "mlx4_0:1", ALL),
        ("two ports", "UCX_NET_DEVICES", "mlx4_0:2", {"mlx4_0:2"}),
        ("Slingshot", "UCX_NET_DEVICES", "hsn0", {"hsn0", "hsn1"}),
        ("one IPoIB", "UCX_TLS", "tcp,sm", {"mlx5_1"}),
        ("three rails", "NCCL_IB_HCA", "^mlx5_2", {"mlx5_0", "mlx5_1"}),
        ("prefix names", "NCCL_IB_HCA", "mlx5_1", {"mlx5_1", "mlx5_10"}),
        ("prefix names", "NCCL_IB_HCA", "=mlx5_1:1", {"mlx5_1"}),
        ("prefix names", "NCCL_IB_HCA", "^=mlx5_1", {"mlx5_10"}),
        ("two ports", "NCCL_IB_HCA", "mlx4:1", {"mlx4_0"}),
        ("three rails", "NCCL_SOCKET_IFNAME", "eth0", ALL),
        ("three rails", "FI_VERBS_IFACE", "ib1", {"mlx5_1"}),
        ("three rails", "FI_VERBS_DEVICE_NAME", "mlx5_2", {"mlx5_2"}),
        ("three rails", "OMPI_MCA_btl_openib_if_exclude", "mlx5_0:1", {"mlx5_1", "mlx5_2"}),
        ("X722", "FI_PROVIDER", "verbs;ofi_rxm", {"irdma0"}),
        ("Slingshot", "FI_CXI_DEVICE_NAME", "cxi1", {"hsn1"}),
        ("", "NCCL_SOCKET_IFNAME", "^eth1", {"eth0"}),
        ("", "FI_TCP_IFACE", "eth1", {"eth1"}),
        ("", "OMPI_MCA_btl_tcp_if_include", "eth0,eth10", {"eth0", "eth10"}),
        ("", "OMPI_MCA_btl_tcp_if_include", "10.0.0.0/8", {"eth0", "eth1", "eth10"}),
        ("", "OMPI_MCA_btl_tcp_if_exclude", "lo,eth0", {"eth1", "eth10"}),
    ],
)
def test_an_inherited_list_limits_the_plan_and_stays(node, name, value, used, cluster, written, monkeypatch):
    monkeypatch.setenv(name, value)
    plan = topomap.make_plan(4, cluster(NODES.get(node, ETHERNETS)))
    assert nics_of(plan) == used
    assert rank_environment(written(plan))[name] == value


def test_one_librarys_list_is_said_to_limit_the_plan_and_does_not_confine_another(cluster, written, monkeypatch):
    with monkeypatch.context() as patch, pytest.warns(Notice, match="leaves out mlx5_2, because of NCCL_IB_HCA"):
        patch.setenv("NCCL_IB_HCA", "^mlx5_2")
        plan = topomap.make_plan(4, cluster())
    found = rank_environment(written(plan))
    assert (found["NCCL_IB_HCA"], found.get("UCX_NET_DEVICES")) == ("=mlx5_0:1,mlx5_1:1", None)
    assert nics_of(topomap.make_plan(4, plan.cluster)) == ALL


def test_a_list_that_is_set_between_planning_and_running_is_noticed(cluster, written, monkeypatch):
    plan = topomap.make_plan(4, cluster())
    monkeypatch.setenv("UCX_NET_DEVICES", "mlx5_1:1")
    with pytest.warns(Notice, match="now shut out: mlx5_0, mlx5_2, because of UCX_NET_DEVICES"):
        found = rank_environment(written(plan))
    assert (found["TOPOMAP_NICS"], found["UCX_NET_DEVICES"], found.get("NCCL_IB_HCA")) == ("mlx5_1", "mlx5_1:1", None)


PROBED = {"eth0": 10, "eth1": 10}
LATER = [
    ("three rails", "UCX_NET_DEVICES", "UCX_TLS", "tcp,self"),
    ("six rails", "UCX_MAX_RNDV_RAILS", "UCX_NET_DEVICES", "mlx5_0:1"),
    ("six rails", "UCX_MAX_RNDV_RAILS", "UCX_MAX_RNDV_LANES", "8"),
    ("infiniband", "FI_VERBS_DEVICE_NAME", "FI_VERBS_IFACE", "eth0"),
    ("Slingshot", "MPIR_CVAR_CH4_OFI_PREF_NIC", "MPICH_CH4_OFI_PREF_NIC", "1"),
    ("Slingshot", "MPIR_CVAR_CH4_OFI_PREF_NIC", "FI_PROVIDER", "tcp"),
    ("Slingshot", "MPICH_OFI_NIC_MAPPING", "MPICH_OFI_NIC_POLICY", "GPU"),
    ("Slingshot", "MPICH_OFI_NIC_POLICY", "FI_CXI_DEVICE_NAME", "cxi0"),
    ("", "UCX_NET_DEVICES", "UCX_TLS", "^tcp"),
    ("", "OMPI_MCA_btl_tcp_if_include", "OMPI_MCA_btl_tcp_if_exclude", "eth1"),
    ("", "OMPI_MCA_btl_tcp_bandwidth_eth0", "OMPI_MCA_btl_tcp_bandwidth_eth1", "100"),
]


@pytest.mark.parametrize(("node", "planned", "name", "value"), LATER)
def test_a_variable_gives_way_to_its_kin_that_only_the_rank_inherits(node, planned, name, value, cluster, written):
    folder = written(topomap.make_plan(4, cluster(NODES[node]) if node else cluster(ETHERNETS, PROBED)))
    assert planned in rank_environment(folder)
    found = rank_environment(folder, inherited={name: value})
    assert (found.get(planned), found[name]) == (None, value)


def test_a_harmless_setting_is_accepted_with_just_its_value(cluster, written, monkeypatch):
    monkeypatch.setenv("UCX_TLS", "rc,sm,self")
    folder = written(topomap.make_plan(4, cluster()))
    assert rank_environment(folder)["UCX_NET_DEVICES"] == ALL_PORTS
    assert "UCX_NET_DEVICES" not in rank_environment(folder, inherited={"UCX_TLS": "tcp"})


def test_ucx_keeps_tcp_on_the_interfaces_that_are_known_to_have_addresses(cluster, written, monkeypatch):
    plan = with_nics(topomap.make_plan(4, cluster(NODES["infiniband"])), addressed=True)
    assert rank_environment(written(plan))["UCX_NET_DEVICES"] == "mlx5_0:1,ib0,eth0"
    monkeypatch.setenv("UCX_TLS", "rc,sm")
    assert rank_environment(written(plan))["UCX_NET_DEVICES"] == "mlx5_0:1"


def test_a_plan_from_an_export_gets_the_interfaces_for_tcp_from_the_hosts(cluster, written, monkeypatch):
    plan = topomap.make_plan(4, cluster(NODES["infiniband"]))
    host = (with_nics(plan, addressed=True).cluster.types[0], plan.cluster.hosts[0].allowed)
    monkeypatch.setattr(launching, "discover", lambda names, *_, **__: [host] * len(names))
    fitted, stored = launching.fit_to_hosts(plan, LaunchContext(assumed_launcher("openmpi4"), None, LaunchOptions()))
    assert (rank_environment(written(fitted))["UCX_NET_DEVICES"], stored) == ("mlx5_0:1,ib0,eth0", True)


def test_a_file_of_settings_is_not_contradicted(cluster, written):
    options = LaunchOptions(variables=(Variable("OMPI_MCA_btl_tcp_if_exclude", "lo"),))
    found = rank_environment(written(topomap.make_plan(4, cluster(ETHERNETS, PROBED)), options))
    assert "OMPI_MCA_btl_tcp_if_include" not in found and "OMPI_MCA_btl_tcp_bandwidth_eth0" in found


@quiet
@pytest.mark.parametrize(
    ("file", "pointer", "name", "line"),
    [
        ("ucx.conf", {}, "UCX_NET_DEVICES", "UCX_NET_DEVICES=mlx5_1:1"),
        ("site/ucx.conf", {"UCX_CONFIG_DIR": "site"}, "UCX_NET_DEVICES", " UCX_NET_DEVICES = mlx5_1:1\r"),
        ("ucx/etc/ucx/ucx.conf", {"LD_LIBRARY_PATH": "ucx/lib"}, "UCX_NET_DEVICES", "UCX_NET_DEVICES=mlx5_1:1"),
        (".nccl.conf", {}, "NCCL_IB_HCA", "NCCL_IB_HCA==mlx5_1"),
        ("own", {"NCCL_CONF_FILE": "own"}, "NCCL_IB_HCA", "NCCL_IB_HCA=mlx5_1"),
        (".openmpi/mca-params.conf", {}, "OMPI_MCA_btl_tcp_if_include", "btl_tcp_if_exclude = eth0"),
    ],
)
def test_a_librarys_file_counts_like_a_variable(file, pointer, name, line, cluster, written, tmp_path, monkeypatch):
    machine = cluster(ETHERNETS, PROBED) if name.startswith("OMPI") else cluster()
    for folder in ((tmp_path / file).parent, tmp_path / "ucx/lib"):
        folder.mkdir(parents=True, exist_ok=True)
    for variable, path in pointer.items():
        others = f"/absent{os.pathsep}" if variable.endswith("PATH") else ""
        monkeypatch.setenv(variable, f"{others}{tmp_path / path}")
    (tmp_path / file).write_text(f"#{line}\nOTHER=1\n")
    folder = written(topomap.make_plan(4, machine))
    assert name in rank_environment(folder)
    (tmp_path / file).write_text(f"OTHER=1\n{line}\n")
    assert name not in rank_environment(folder)
    assert nics_of(topomap.make_plan(4, machine)) in ({"mlx5_1"}, {"eth1"})


@pytest.mark.parametrize(
    ("node", "names", "expected"),
    [
        ("three rails", "mlx5_2:1, ib0", {"UCX_NET_DEVICES": "mlx5_0:1,mlx5_2:1", "NCCL_IB_HCA": "=mlx5_0:1,mlx5_2:1"}),
        ("unequal rails", "mlx5_0,mlx5_1", {"UCX_NET_DEVICES": "mlx5_0:1,mlx5_1:1", "TOPOMAP_NICS": "mlx5_0,mlx5_1"}),
        ("faster RoCE", "mlx5_1", {"UCX_NET_DEVICES": "mlx5_1:1", "FI_VERBS_DEVICE_NAME": "mlx5_1"}),
        ("infiniband", "eth0", {"UCX_NET_DEVICES": "eth0", "OMPI_MCA_btl_tcp_if_include": "eth0"}),
        ("X722", "irdma0", {"UCX_NET_DEVICES": "eno1", "NCCL_IB_HCA": None}),
    ],
)
def test_named_nics_are_used(node, names, expected, cluster, written):
    found = rank_environment(written(topomap.make_plan(4, cluster(NODES[node]), nics=names)))
    assert {name: found.get(name) for name in expected} == expected


def test_named_nics_do_not_override_an_inherited_list_and_that_is_said(cluster, written, monkeypatch):
    monkeypatch.setenv("UCX_NET_DEVICES", "mlx5_0:1")
    with pytest.warns(Notice, match="UCX_NET_DEVICES is 'mlx5_0:1' and stays so"):
        found = rank_environment(written(topomap.make_plan(4, cluster(), nics="mlx5_2")))
    assert (found["UCX_NET_DEVICES"], found["NCCL_IB_HCA"]) == ("mlx5_0:1", "=mlx5_2:1")


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("mlx4_0:1", "absent or down"),
        ("ib1,eth7", "'eth7'"),
        ("", "cannot be"),
        ("a,,b", "cannot be"),
        (7, "cannot be"),
    ],
)
def test_bad_names_are_refused(names, message, cluster):
    with pytest.raises(topomap.TopomapError, match=message):
        topomap.make_plan(4, cluster(NODES["first port down"]), nics=names)


@pytest.mark.parametrize(("node", "kind"), [("usNIC", "roce"), ("BXI", "roce"), ("two ports", "infiniband")])
def test_a_stored_node_without_vendors_confines_no_library_to_what_may_be_misread(node, kind, cluster, written):
    plan = with_nics(topomap.make_plan(4, cluster(NODES[node][:1])), fabric=kind, vendor="", port=1)
    assert not any(name.startswith(("UCX_", "NCCL_", "FI_", "MPIR_")) for name in rank_environment(written(plan)))


def test_a_stored_plan_that_chose_roce_before_infiniband_confines_no_library(cluster, written):
    plan = topomap.make_plan(4, cluster(NODES["faster RoCE"]), nics="mlx5_1")
    assert "UCX_NET_DEVICES" not in rank_environment(written(with_nics(plan, named=False, excluded_by=())))


def test_show_lists_what_the_wrapper_sets_and_why(topomap_cli, tmp_path):
    node = write_node(NODES["three rails"], tmp_path / "node.xml")
    planning = ["--ranks", 4, "--node", node, "--hosts", "n0,n1", "--nics", "mlx5_0,mlx5_1"]
    topomap_cli("place", *planning, "--launcher", "slurm", "--mpi", "mpich", "-o", "plan")
    listed = json.loads(topomap_cli("show", "plan", "--json").stdout)["variables"]
    found = rank_environment(tmp_path / "plan")
    own = {entry["name"]: entry["value"] for entry in listed if entry["ranks"][0] == "0" and entry["action"] != "unset"}
    added = {name: value for name, value in found.items() if os.environ.get(name) != value}
    assert added.keys() - own.keys() == {"PMI_RANK", "TOPOMAP_RANK", "TOPOMAP_PLAN_FILE"}
    assert own.items() <= found.items()
    text = " ".join(topomap_cli("show", "plan", env={"UCX_TLS": "rc"}).stdout.split())
    assert "UCX_NET_DEVICES mlx5_0:1,mlx5_1:1 0-3 unless inherited named by --nics" in text
    assert "leaves out mlx5_2, eth0, because of --nics" in text and "left alone: UCX_TLS=rc" in text
