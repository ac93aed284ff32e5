"""What `topomap auto --tune` gives the ranks: those of the advice's settings that are safe with nobody watching.

Nothing here starts a job or asks another host.
"""

import shutil
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from topomap.advise import KINDS
from topomap.advise.inputs import LONG_ROUND_TRIP_S, WORTHWHILE, Advice, AdviceInputs, NoEvidence, ran_over_tcp
from topomap.auto.leaders import has_calls_for_leaders
from topomap.base.errors import Notice, TopomapError
from topomap.base.indexes import parse_list
from topomap.machine.cluster import Cluster, Host
from topomap.machine.load import MachineOptions, load_cluster
from topomap.machine.node import Core, Memory, Node
from topomap.place.options import PlanOptions
from topomap.place.plan import Plan
from topomap.place.planner import place
from topomap.system.hostlist import match_hosts
from topomap.system.launchers.detect import recognise
from topomap.system.launchers.line import LaunchLine, without_values
from topomap.system.mpi import LIBRARIES
from topomap.system.mpi.detection import identify, is_mpi_soname
from topomap.system.mpi.library import MpiLibrary
from topomap.system.mpi.settings import chooses_collectives, is_spoken_for, tuning_settings
from topomap.system.process import linked_libraries
from topomap.system.schedulers.current import current_allocation
from topomap.trace.tables import TracedBinding
from topomap.trace.traffic import Traffic

# The other kinds need root, other cores or another number of ranks, choose a transport, or pin memory.
_CHANGES = {
    "tcp-buffers": "larger TCP buffers",
    "eager-limit": "a higher eager limit",
    "single-copy": "fewer copies by the kernel",
}
_TUNED = "TOPOMAP_TUNED"
# A line has a launcher, a few wrappers and the program. Further programs on it are arguments.
_MOST_PROGRAMS = 8


@dataclass(frozen=True)
class Tuning:
    """`variables` are for every rank, and `changes` has a few words for each thing that they do.

    `withheld` names each change that would pay and is left to the user, with the reason. With `sample_tcp`, the job's
    next trace should sample its TCP connections. With `may_lead`, the planner should consider leaders.
    """

    variables: dict[str, str] = field(default_factory=dict)
    changes: tuple[str, ...] = ()
    withheld: tuple[str, ...] = ()
    sample_tcp: bool = False
    may_lead: bool = False

    @property
    def record(self) -> dict[str, str]:
        """What the trace of a run that got `variables` must add to its settings, so that the next run can keep them."""
        return self.variables | {_TUNED: ",".join(self.variables)} if self.variables else {}


def tuning_for(traffic: Traffic | None, line: Sequence[str], machine: MachineOptions) -> Tuning:
    """What --tune does for the job that `line` would start from here. `traffic` is its latest trace, if it has one."""
    if traffic is None or traffic.binding is None or traffic.timing is None or traffic.partial:
        return Tuning(sample_tcp=True)
    tuning = Tuning(sample_tcp=_should_sample_tcp(traffic))
    had_from_tuning = traffic.settings.get(_TUNED, "").split(",")
    had = {name: value for name, value in traffic.settings.items() if name not in (_TUNED, *had_from_tuning)}
    # With other settings the job may take another transport, of which the trace says nothing.
    has_evidence = (machine.node or ran_over_tcp(traffic)) and had == tuning_settings(line)
    has_calls = has_calls_for_leaders(traffic)
    if not has_evidence and not has_calls:
        return tuning
    try:
        library, installed = identify(traffic.mpi_library), _Installed.under(line)
        if not _still_uses(library, line, installed.linked) or _ranks_of(line) not in (None, traffic.ranks):
            return tuning
        tuning = replace(tuning, may_lead=has_calls and not chooses_collectives(library, line, installed.prefixes))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Notice)
            return (
                _with_settings(tuning, traffic, traffic.binding, line, machine, installed) if has_evidence else tuning
            )
    except TopomapError as error:
        return replace(tuning, withheld=(f"all settings, since {error.problem}",))


@dataclass(frozen=True)
class _Installed:
    """The names of the shared libraries that a line's programs need, and the installations that take part."""

    linked: tuple[str, ...]
    prefixes: frozenset[Path]

    @classmethod
    def under(cls, line: Sequence[str]) -> "_Installed":
        programs = list(dict.fromkeys(filter(None, map(shutil.which, line))))[:_MOST_PROGRAMS]
        linked = {name: file for program in programs for name, file in linked_libraries(program).items()}
        files = [*programs, *(file for name, file in linked.items() if file and _is_communication_library(name))]
        return cls(tuple(linked), frozenset(Path(file).resolve().parent.parent for file in files))


def _should_sample_tcp(traffic: Traffic) -> bool:
    """A tuned run may spend little time in MPI, and its samples show that the settings are still needed."""
    if traffic.timing is None or traffic.binding is None or len(traffic.binding.hosts) == 1:
        return False
    mpi_s, wall_s = traffic.timing.mpi_s(traffic.ranks).sum(axis=1), traffic.timing.wall_s(traffic.ranks)
    return _TUNED in traffic.settings or bool(mpi_s.max() >= WORTHWHILE * wall_s.max())


def _with_settings(
    tuning: Tuning,
    traffic: Traffic,
    binding: TracedBinding,
    line: Sequence[str],
    machine: MachineOptions,
    installed: _Installed,
) -> Tuning:
    # What tuning did is judged afresh each time, against what the job would have without it.
    plain = replace(traffic, settings=tuning_settings(line, installed.prefixes))
    plain.derived.update(traffic.derived)
    inputs = AdviceInputs(plain, _plan_as_traced(binding, machine), identify(traffic.mpi_library), installed.linked)

    variables: dict[str, str] = {}
    changes, withheld = [], []
    for kind, change in _CHANGES.items():
        if (advice := _worthwhile(kind, inputs, traffic)) is None:
            continue
        obstacle = advice.risk
        if is_spoken_for(advice.settings, line, installed.prefixes):
            obstacle = "you or the site may have set that already"
        elif advice.figures.get("round_trip_s", 0) >= LONG_ROUND_TRIP_S and not _on_same_hosts(traffic, binding, line):
            obstacle = "the long link was seen with other hosts or another launch line"
        if obstacle:
            withheld.append(f"{change}, since {obstacle}")
        else:
            variables |= advice.settings
            changes.append(change)
    return replace(tuning, variables=variables, changes=tuple(changes), withheld=tuple(withheld))


def _worthwhile(kind: str, inputs: AdviceInputs, traced: Traffic) -> Advice | None:
    """Advice that has settings, and has priced them."""
    if kind != "single-copy" and not ran_over_tcp(inputs.traffic):
        return None
    try:
        advice = KINDS[kind](inputs)
    except NoEvidence:
        return None
    if advice.settings and advice.figures.get("saved_s", 0) >= WORTHWHILE * (inputs.wall_s or np.inf):
        return advice
    # Buffers that did their job leave no sign that they were needed, but for the long link that is still busy.
    names, tuned = inputs.spell("socket-buffers"), traced.settings.get(_TUNED, "").split(",")
    if kind == "tcp-buffers" and names and all(name in tuned and name in traced.settings for name in names):
        return replace(advice, settings={name: traced.settings[name] for name in names}, risk="")
    return None


def _still_uses(library: MpiLibrary, line: Sequence[str], linked: Sequence[str]) -> bool:
    """False if the program's libraries or its launcher show that the library is no longer the traced one."""
    if (sonames := list(filter(is_mpi_soname, linked))) and set(sonames).isdisjoint(library.sonames):
        return False
    found = recognise(line)
    comes_with_library = found is not None and any(found[1].name == other.launcher for other in LIBRARIES.values())
    return found is None or not comes_with_library or found[1].name == library.launcher


def _ranks_of(line: Sequence[str]) -> int | None:
    """A launcher that is given no number takes the allocation's."""
    parsed, allocation = LaunchLine.of(line), current_allocation()
    return parsed.ranks or (allocation.ranks if allocation and parsed.launcher and ":" not in line else None)


def _is_communication_library(soname: str) -> bool:
    transports = (layer for library in LIBRARIES.values() for each in library.transports.values() for layer in each)
    return is_mpi_soname(soname) or any(layer.soname and soname.startswith(layer.soname) for layer in transports)


def _on_same_hosts(traffic: Traffic, binding: TracedBinding, line: Sequence[str]) -> bool:
    if (allocation := current_allocation()) is not None:
        return None not in match_hosts(binding.hosts, allocation.hosts)
    return without_values(line) == traffic.launch_line


def _plan_as_traced(binding: TracedBinding, machine: MachineOptions) -> Plan:
    """Each rank is on its traced host. Without --node, a host is as many plain cores as it had ranks."""
    counts = np.bincount(binding.host).tolist()
    if machine.node is None:
        cpus = tuple(range(max(counts)))
        node = Node(tuple(Core((cpu,)) for cpu in cpus), (), (Memory(0, cpus),))
        cluster = Cluster((node,), tuple(map(Host, binding.hosts)))
    else:
        given = MachineOptions(node=machine.node, hosts=",".join(binding.hosts))
        cluster = load_cluster(given, None, lambda _: [])
    described = {host.name: host for host in cluster.hosts}
    hosts = (replace(described[name], slots=n) for name, n in zip(binding.hosts, counts, strict=True))
    cluster = Cluster(cluster.types, tuple(hosts))
    plan = place(len(binding.host), cluster, PlanOptions(oversubscribe=True, gpus_per_rank=0))
    first_cpu = np.array([min(parse_list(cpus), default=0) for cpus in binding.cpu_lists])[binding.cpu_list]
    planned = np.argsort(plan.host, kind="stable")[np.argsort(np.lexsort((first_cpu, binding.host)))]
    return replace(plan, slot=plan.slot[planned], host=plan.host[planned], binding=plan.binding[planned])
