"""The first sentence of `place` and of the report, for a job that ran in some order and a plan that has another."""

import dataclasses

import numpy as np
import pytest
from support.planning import cluster_of, flows, plan_of
from support.traces import halo, timed

import topomap
from topomap.place.comparison import Comparison
from topomap.report.plan_summary import summarise_outcome, verdict
from topomap.report.verdict import of_plan
from topomap.trace.tables import TracedBinding

CLUSTER = cluster_of("core:2 pu:1", 2)
IN_BLOCKS, ROUND_ROBIN = [0, 0, 1, 1], [0, 1, 0, 1]
NEIGHBOURS, STRIDES = [1, 3], [2, 3]


def job(partners, hosts, waiting_s=0.5):
    """Two pairs of ranks send half a gigabyte each, in a run of one second on `hosts`."""
    senders = [0, 2 if partners == NEIGHBOURS else 1]
    traffic = timed([topomap.Traffic.from_pairs(senders, partners, [5 * 10**8] * 2, [1, 1])], waiting_s)
    return dataclasses.replace(traffic, binding=TracedBinding(("n0", "n1"), hosts, ("0-1",), np.zeros(4, int)))


def judged(traffic, plan):
    return of_plan(Comparison(traffic, plan))


@pytest.mark.parametrize(
    ("traffic", "headline"),
    [
        (job(STRIDES, IN_BLOCKS, waiting_s=0.08), "Use the plan"),
        (job(STRIDES, IN_BLOCKS), "Try the plan"),
        (job(STRIDES, IN_BLOCKS, waiting_s=0.01), "The plan will not make this run noticeably faster"),
        (job(NEIGHBOURS, IN_BLOCKS), "Keep the default order"),
        (dataclasses.replace(job(STRIDES, IN_BLOCKS), timing=None), "The plan cuts the cost of communication"),
    ],
)
def test_a_plan_is_judged_by_what_the_whole_run_gains(traffic, headline):
    assert judged(traffic, plan_of(traffic, CLUSTER)).headline.startswith(headline)


@pytest.mark.parametrize("with_timing", [True, False])
def test_a_job_that_ran_round_robin_is_not_told_that_it_has_nothing_to_gain(with_timing):
    traffic = job(NEIGHBOURS, ROUND_ROBIN)
    traffic = traffic if with_timing else dataclasses.replace(traffic, timing=None)
    plan = plan_of(traffic, CLUSTER)
    assert plan.outcome.plan.cost == plan.outcome.default.cost
    assert "should be faster than the traced placement" in verdict(plan)
    assert judged(traffic, plan).answer == "gain"


def test_a_job_that_was_placed_better_than_the_plan_is_not_sent_to_the_default_order():
    found = judged(job(STRIDES, ROUND_ROBIN), plan_of(4, CLUSTER))
    assert found.headline == "The plan may make this run slower"
    assert found.reasons[0].startswith("The plan was made without traffic")
    assert "keep the default order" not in " ".join(found.reasons)


def test_only_a_lower_bound_that_says_something_is_printed():
    def last_line(traffic):
        return summarise_outcome(topomap.make_plan(traffic, topomap.read_cluster(tree="4:4", costs="10:1")))[-1]

    assert last_line(flows(16, (0, 9, 100))) == "No order on these slots costs less."
    assert not isinstance(last_line(halo((4, 4))), str)
