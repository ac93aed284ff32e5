"""The files in infiniband/ are the output of infiniband-diags 44 on one simulated fabric (ibsim).

Its links are 4xSDR, and a node name map names the adapter of n3.
"""

from pathlib import Path

import pytest
from support.readers import cables

from topomap import load
from topomap.base.errors import TopomapError

LISTINGS = {path.stem: path.read_text() for path in sorted((Path(__file__).parent / "infiniband").glob("*.txt"))}
GIGABITS = {"leaf0-n0": 8, "leaf0-n1": 8, "leaf1-mt02": 16, "leaf1-n3": 8, "leaf0-leaf1": 16}
COPIES = {
    "saved": lambda text: text,
    "without tabs": lambda text: text.replace("\t", ""),
    "with blanks for tabs": lambda text: text.expandtabs(),
    "between prompts": lambda text: f"me@n0:~$ sudo tool\n[sudo] password for me:\n{text}me@n0:~$ ",
    "between root's prompts": lambda text: f"[root@n0 ~]# tool\n{text}[root@n0 ~]# exit\n",
}


def gigabits(path):
    return {name: speeds["bandwidth_bytes_per_s"] * 8 / 1e9 for name, speeds in cables(load(path)).items()}


@pytest.mark.parametrize("copy", COPIES)
@pytest.mark.parametrize("listing", LISTINGS)
def test_every_listing_of_a_fabric_gives_the_same_cables(saved, notices, listing, copy):
    path = saved(COPIES[copy](LISTINGS[listing]))
    assert gigabits(path) == GIGABITS
    assert (sorted(load(path).switches), notices()) == (["leaf0", "leaf1"], "")


@pytest.mark.parametrize(
    ("speed", "rate"), [("10.0 Gbps", 32), ("10.0 Gbps (FDR10)", 40), ("25.78125 Gbps", 100), ("106.25 Gbps", 400)]
)
def test_a_lane_s_signalling_rate_gives_the_data_rate(saved, speed, rate):
    assert gigabits(saved(LISTINGS["iblinkinfo"].replace("2.5 Gbps", speed)))["leaf0-n0"] == rate


@pytest.mark.parametrize(
    ("description", "host"),
    [
        ("mt1001 mlx5_0", "mt1001"),
        ("quantum HCA-1", "quantum"),
        ("intel hfi1_0", "intel"),
        ("mt01", "mt01"),
        ("n3/U1", "n3"),
        ("n3_mlx5_0", "n3"),
        ("MT4123 ConnectX6 Mellanox Technologies", None),
        ("QLogic Infiniband HCA", None),
        ("localhost mlx5_0", None),
    ],
)
def test_a_host_s_name_is_told_from_an_adapter_s_model(saved, notices, description, host):
    fabric = load(saved(LISTINGS["iblinkinfo-line"].replace("n3 mlx5_0", description)))
    assert set(fabric.hosts) - {"n0", "n1", "mt02"} == ({host} if host else set())
    assert ("left out 1 adapter" in notices()) == (host is None)


@pytest.mark.parametrize("listing", ["iblinkinfo", "iblinkinfo-switches-only", "ibnetdiscover"])
def test_a_cut_listing_is_refused_for_what_it_is(saved, listing):
    text = LISTINGS[listing]
    with pytest.raises(TopomapError, match=r"line \d+: this cable is listed from one end only"):
        load(saved(text[: text.rindex("\nSwitch")]))


def test_devices_that_cannot_be_told_apart_are_refused(saved):
    with pytest.raises(TopomapError, match=r"(?s)cannot be told apart.*--line"):
        load(saved(LISTINGS["iblinkinfo"].replace("MF0;leaf0:MQM8700/U1", "leaf1")))
