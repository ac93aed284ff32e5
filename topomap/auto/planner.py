"""The planner, which runs beside the job and answers its ranks while they wait in MPI_Init.

It has a process of its own, so that nothing that befalls it can reach the job or its exit status. What it decided it
leaves in the run's folder.
"""

import importlib
import time
from dataclasses import dataclass, field
from pathlib import Path

from topomap.auto.decision import Decision, write_decision
from topomap.base.errors import TopomapError
from topomap.base.values import Int32s
from topomap.launch.renumbering.roll import Roll
from topomap.launch.renumbering.serving import serve
from topomap.machine.load import MachineOptions
from topomap.system.background import in_background
from topomap.trace.history.job import JobHistory
from topomap.trace.history.store import Past
from topomap.trace.traffic import Traffic


@dataclass
class Planner:
    """`ranks` is the job's number, if its line tells it. `obstacle` is the line's own reason against renumbering."""

    past: Past
    machine: MachineOptions
    ranks: int | None
    obstacle: str
    tune: bool
    ignore_gpus: bool
    _traffic: dict[int, Traffic] = field(default_factory=dict)

    def refusal(self, ranks: int | None) -> str:
        """Why so many ranks must keep the launcher's order, whatever their hosts are. Empty if they need not."""
        refusal = self.past.ruling(ranks).against_renumbering
        if refusal is None or (refusal.cause == "new" and self._other_sizes(ranks)):
            return self.obstacle
        return self.obstacle or refusal.sentence

    def may_tune(self, ranks: int | None) -> bool:
        return self.tune and self.past.ruling(ranks).against_tuning is None

    def serve(self, run_folder: Path, roll_folder: Path) -> None:
        """Gets ready while the launcher starts the ranks, and answers until it is stopped."""
        ready = in_background(self._get_ready)

        def decide(roll: Roll) -> Int32s | str:
            asked_s = time.monotonic()
            ready.exception()
            return self._decide(roll, run_folder, asked_s)

        serve(roll_folder, decide)

    def _get_ready(self) -> None:
        """Whatever fails here fails again in `_decide`, which reports it."""
        importlib.import_module("topomap.place.renumbering")
        if ranks := self.ranks or (next(iter(self.past.jobs)) if len(self.past.jobs) == 1 else None):
            self._traffic_for(ranks)
        importlib.import_module("topomap.auto.leaders")

    def _decide(self, roll: Roll, run_folder: Path, asked_s: float) -> Int32s | str:
        from topomap.auto.leaders import has_calls_for_leaders, offer_leaders
        from topomap.place.interchange import GPU_POSITIONS
        from topomap.place.renumbering import renumber

        ranks = len(roll.ranks)
        refusal, may_lead = self.refusal(ranks), self._may_lead(ranks)
        if refusal and not may_lead:
            return refusal
        traffic = self._traffic_for(ranks)
        described = (roll.ranks, roll.hosts, roll.host_of)
        chosen = renumber(traffic, *described, self.machine, keep_gpu_positions=not self.ignore_gpus, stay=refusal)
        leaders_pay = has_calls_for_leaders(traffic) and offer_leaders(
            roll, traffic, chosen.plan, chosen.new_rank, apply=may_lead
        )
        before, after = chosen.before, chosen.after
        decision = Decision(
            planning_s=time.monotonic() - asked_s,
            moved=chosen.moved,
            speedup=float(chosen.speedup),
            between_hosts_bytes=(float(before.between_hosts_bytes), float(after.between_hosts_bytes)),
            busiest_link_bytes=(float(before.busiest_link_bytes), float(after.busiest_link_bytes)),
            is_same_link=before.busiest_link == after.busiest_link,
            hosts=chosen.hosts,
            switches_known=chosen.switches_known,
            leaders_pay=leaders_pay,
            held_by_gpus=GPU_POSITIONS in chosen.reason,
            extrapolated_from=traffic.extrapolated_from,
            notes=chosen.notes,
        )
        write_decision(run_folder, ranks, decision)
        return chosen.reason or chosen.new_rank

    def _may_lead(self, ranks: int) -> bool:
        """Calls that escape the preload, which is one kind of objection, would escape the leaders too."""
        refusal = self.past.ruling(ranks).against_renumbering
        return self.may_tune(ranks) and not (refusal and refusal.cause == "objection")

    def _other_sizes(self, ranks: int | None) -> list[JobHistory]:
        """Those to extrapolate from, for a size that the history lacks. It takes two to test a rule.

        What speaks against renumbering the program at one size may do so at this one.
        """
        jobs = list(self.past.jobs.values())
        refusals = (job.ruling.against_renumbering for job in jobs)
        is_sound = all(refusal is None or refusal.cause in ("control", "little-mpi") for refusal in refusals)
        gains = any(job.ruling.against_renumbering is None for job in jobs)
        return jobs if ranks not in self.past.jobs and len(jobs) > 1 and is_sound and gains else []

    def _traffic_for(self, ranks: int) -> Traffic:
        """Raises TopomapError, whose `problem` is the reason to stay."""
        if ranks not in self._traffic:
            job = self.past.jobs.get(ranks)
            self._traffic[ranks] = job.traffic() if job else self._extrapolated(ranks)
        return self._traffic[ranks]

    def _extrapolated(self, ranks: int) -> Traffic:
        from topomap.trace.extrapolation.workflow import tested_traffic

        found = tested_traffic([job.traffic() for job in self._other_sizes(ranks)], ranks)
        if isinstance(found, str):
            raise TopomapError(f"this is the job's first run with {ranks:,} ranks, and {found}")
        return found
