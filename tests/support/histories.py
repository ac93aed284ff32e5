"""Made-up runs for a history: as records for the policy alone, and as traffic for a real folder."""

import dataclasses
import functools

import numpy as np

from support.traces import timed
from topomap.trace.history import policy
from topomap.trace.history.key import JobKey
from topomap.trace.history.record import RunRecord, Treatment, facts_of
from topomap.trace.tables import TracedBinding
from topomap.trace.traffic import Traffic

KEY = JobKey("app-0123456789abcdef", "app input", build="first")


def ring_run(seconds=100.0, *, ranks=8, step=1, messages=1000, size=4096, mpi_share=0.3, hosts=2, partial=False):
    """Each rank sends `messages` of `size` bytes to the one `step` further on."""
    rank = np.arange(ranks)
    pairs = Traffic.from_pairs(rank, (rank + step) % ranks, [messages * size] * ranks, [messages] * ranks)
    traffic = timed([pairs], seconds * mpi_share)
    spans = dataclasses.replace(traffic.timing.spans, seconds=np.full(ranks, float(seconds)))
    binding = TracedBinding(tuple(f"n{host}" for host in range(hosts)), rank * hosts // ranks, ("0",), rank * 0)
    timing = dataclasses.replace(traffic.timing, spans=spans)
    return dataclasses.replace(traffic, timing=timing, binding=binding, partial=partial)


def add_run(history, traffic, status=0, *, key=KEY, interrupted=False, **treatment):
    return history.finish(history.begin(key), traffic, status, Treatment(**treatment), interrupted=interrupted)


@functools.cache
def _facts(**shape):
    return facts_of(ring_run(**shape))


class Career:
    """One job's runs in memory, each begun after the one before, as `History` would store them."""

    def __init__(self):
        self.runs, self.clock_s, self.key = [], 0, KEY

    @property
    def ruling(self):
        basis = next((run for run in reversed(self.runs) if run.trace and run.trace.has_all_ranks), None)
        return policy.rule(self.runs, basis, self.key.build)

    @property
    def cause(self):
        """Against renumbering."""
        return self.ruling.against_renumbering and self.ruling.against_renumbering.cause

    def rebuild(self):
        self.key = dataclasses.replace(self.key, build=self.key.build + "+")

    def add(self, seconds=100, how="", *, status=0, interrupted=False, objection="", began_s=None, **shape):
        """`how` has "r" for renumbered and "t" for tuned. With `seconds` None there is no trace."""
        self.clock_s += 10
        trace = seconds and dataclasses.replace(_facts(**shape), wall_s=seconds)
        treatment = Treatment("r" in how, ("A=1",) * ("t" in how), objections=(objection,) * bool(objection))
        began_s = self.clock_s - 5 if began_s is None else began_s
        run = RunRecord(
            str(self.clock_s), self.key, 8, began_s, self.clock_s, "", status, interrupted, treatment, trace
        )
        self.runs.append(dataclasses.replace(run, setbacks=policy.new_setbacks([*self.runs, run])))
        return self

    def follow(self, count, seconds, *, tune=False, **shape):
        """Runs as the policy says, taking `seconds(how)`. Returns a word for each run, with "p" for plain."""
        done = []
        for _ in range(count):
            ruling = self.ruling
            how = "r" * (not ruling.against_renumbering) + "t" * (tune and not ruling.against_tuning)
            self.add(seconds(how), how, **shape)
            done.append(how or "p")
        return done

    def prune(self, newest=1):
        kept = policy.evidence(self.runs) | {run.id for run in self.runs[-newest:]}
        self.runs = [run for run in self.runs if run.id in kept]
