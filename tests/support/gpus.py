"""The mock GPUs of tests/beds/mock-gpus.sh. No test has a real one."""

from pathlib import Path

from support.commands import ROOT, require, run

MOCK = ROOT / "tests/beds/mock-gpus.sh"


def finding_mock_gpus(folder: Path) -> dict[str, object]:
    """The variables under which hwloc finds the mock GPUs in this machine."""
    require("lstopo-no-graphics")
    machine, closing, rest = run(["lstopo-no-graphics", "--no-io", "--of", "xml"]).stdout.rpartition("</object>")
    kind = 'type="PCIDev" pci_type="0302 [10de:2330] [10de:16c1] a1"'
    gpus = "".join(f'<object {kind} gp_index="{9000 + n}" pci_busid="0000:c{n}:00.0"/>\n' for n in range(4))
    (folder / "node.xml").write_text(machine + gpus + closing + rest)
    return {"HWLOC_XMLFILE": folder / "node.xml", "HWLOC_THISSYSTEM": 1}
