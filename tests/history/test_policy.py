"""The rules for renumbering and tuning, on made-up runs whose true times and failures the test knows."""

import copy
import math
import random

import pytest
from support.histories import Career


def times(plain=100, **others):
    return lambda how: others.get(how, plain)


def word(done):
    return "".join(done)


def test_the_second_run_is_renumbered_and_a_gain_is_measured_against_a_few_plain_runs():
    job = Career()
    assert word(job.follow(40, times(r=80))) == "p" + "rrrrrrrp" * 2 + "r" * 23


@pytest.mark.parametrize(("share", "cause"), [(0.019, "little-mpi"), (0.021, None)])
def test_a_job_must_spend_over_two_per_cent_in_mpi(share, cause):
    assert Career().add(mpi_share=share).cause == cause


def test_a_gain_that_brings_the_share_under_the_limit_is_kept():
    assert Career().add(mpi_share=0.03).add(98, "r", mpi_share=0.01).cause is None
    assert Career().add(mpi_share=0.03).add(98, "r", mpi_share=0.01, step=3).cause == "little-mpi"


def test_a_clear_loss_is_paid_twice_and_a_small_one_four_times():
    assert word(Career().follow(60, times(r=200))) == "pr" + "p" * 10 + "r" + "p" * 47
    job = Career()
    assert word(job.follow(60, times(r=120))) == "prr" + "p" * 10 + "rr" + "p" * 45
    sentence = job.ruling.against_renumbering.sentence
    assert sentence == "renumbered runs took 20% longer than plain ones, on a second try too"


def test_a_job_of_a_few_seconds_gets_a_second_run_to_confirm_a_loss():
    assert word(Career().follow(5, times(1, r=3))) == "prrpp"


def test_one_noisy_run_does_not_end_a_gain():
    assert Career().add(100).add(140, "r").add(90, "r").cause is None
    assert Career().add(100).add(90, "r").add(900, "r").cause is None
    job = Career().add(100).add(900, "r")
    assert word(job.follow(30, times(r=90))) == "p" * 10 + "r" * 20


def test_a_slow_first_run_does_not_hide_a_loss():
    job = Career().add(150)
    assert word(job.follow(40, times(r=120))).endswith("p" * 15)


def test_it_returns_when_plain_runs_have_become_slower_too():
    job = Career()
    job.follow(30, times(r=80))
    assert word(job.follow(16, times(200, r=160))) == "rrrrpp" + "r" * 7 + "prr"


@pytest.mark.parametrize(
    "other", [{"messages": 3000}, {"size": 16384}, {"hosts": 4}, {"step": 3}], ids=lambda other: next(iter(other))
)
def test_longer_runs_with_other_work_are_no_loss_and_get_a_plain_run_of_their_own(other):
    job = Career().add(100)
    assert word(job.follow(10, times(300, r=250), **other)) == "rrrrprrrrr"
    job = Career().add(100)
    assert word(job.follow(10, times(300, r=400), **other)) == "rrrrpppppp"


def test_a_few_more_steps_are_compared_by_time_per_message():
    assert Career().add(100).add(118, "r", messages=1200).add(118, "r", messages=1200).cause is None
    assert Career().add(100).add(100, "r", messages=820).add(100, "r", messages=820).cause == "slower"


def test_runs_to_a_time_limit_are_compared_by_how_far_they_came():
    def career(messages):
        limit = {"status": 143, "partial": True}
        return Career().add(**limit).add(100, "r", messages=messages, **limit).add(100, "r", messages=messages, **limit)

    assert (career(1400).cause, career(700).cause) == (None, "slower")


def test_a_renumbered_run_that_hangs_until_its_time_limit_is_a_loss():
    job = Career().add(100).add(3600, "r", status=143, partial=True, messages=1, size=8, step=2)
    assert job.cause == "slower"
    assert word(job.follow(5, times())) == "ppppp"


@pytest.mark.parametrize("how", [{"status": 130}, {"status": 143}, {"status": 124}, {"status": 1, "interrupted": True}])
def test_ctrl_c_and_time_limits_are_no_failures(how):
    assert Career().add().add(20, "r", partial=True, messages=200, **how).cause is None


@pytest.mark.parametrize(
    "failure", [{"status": 139, "partial": True}, {"status": 1}, {"status": 137, "seconds": None}], ids=str
)
def test_a_failure_ends_renumbering_until_a_plain_run_fails_too(failure):
    job = Career().add().add(how="r", **failure)
    assert word(job.follow(30, times())) == "p" * 30
    assert f"a renumbered run failed with status {failure['status']}" in job.ruling.against_renumbering.sentence
    assert job.add(**failure).add().cause is None
    assert job.add(how="r", **failure).cause == "failed"


def test_a_run_that_never_leaves_mpi_init_is_a_failure_unless_it_was_stopped_soon():
    def career(waited_s):
        job = Career().add()
        job.clock_s += waited_s
        return job.add(None, "r", status=143, began_s=11)

    assert career(60).cause is None
    assert "a renumbered run hung at its start" in career(3600).add().ruling.against_renumbering.sentence


def test_a_plain_run_that_fails_in_another_way_excuses_nothing():
    job = Career().add().add(how="r", status=139, partial=True)
    assert job.add(None, status=1).add(status=2).add(status=130, partial=True).add().cause == "failed"


def test_a_plain_failure_from_before_or_meanwhile_excuses_nothing():
    crash = {"status": 139, "partial": True}
    assert Career().add(**crash).add().add(how="r", **crash).add(began_s=0, **crash).add().cause == "failed"


def test_a_job_whose_plain_runs_crash_stays_plain():
    assert Career().add().add(status=139, partial=True).cause == "crashed"


def test_a_program_that_always_ends_with_a_status_is_renumbered():
    job = Career()
    assert word(job.follow(4, times(r=80), status=3)) == "prrr"
    assert job.add(how="r", status=4).cause == "failed"


def test_an_objection_lapses_with_a_later_plain_run_that_comes_as_far():
    job = Career().add(objection="it opens a session")
    assert job.ruling.against_renumbering.sentence == "it opens a session"
    assert job.ruling.against_tuning is None
    assert job.add(status=143, partial=True).add(None, status=1).add(began_s=0).cause == "objection"
    assert job.add().cause is None


def test_an_objection_that_plain_runs_had_missed_stands_until_the_program_changes():
    job = Career().add().add(how="r", objection="it opened a library that bypasses the preload")
    assert word(job.follow(5, times())) == "ppppp"
    job.rebuild()
    assert word(job.follow(2, times())) == "pr"


def test_a_rebuilt_program_runs_plain_once():
    job = Career().add().add(80, "r")
    job.rebuild()
    assert job.cause == "changed"
    assert job.add(None, status=1).cause == "changed"
    assert job.add().cause is None


@pytest.mark.parametrize("trouble", [{"seconds": 300}, {"status": 1}], ids=["loss", "failure"])
def test_a_new_pattern_or_build_earns_another_try(trouble):
    job = Career().add().add(how="r", **trouble).add()
    assert job.cause in ("slower", "failed")
    assert copy.deepcopy(job).add(step=3).cause is None
    job.rebuild()
    assert job.add().cause is None


def test_a_loss_with_one_pattern_counts_again_when_that_pattern_is_back():
    job = Career().add().add(300, "r").add(step=3).add(80, "r", step=3)
    assert job.add(300, "r").cause == "slower"
    assert word(job.follow(5, times(r=300))) == "ppppp"


def test_a_job_that_takes_turns_between_two_patterns_does_not_pay_for_a_loss_at_every_turn():
    job = Career()
    done = [job.follow(1, times(r=300), step=1 + 2 * (turn % 2))[0] for turn in range(40)]
    assert done.count("r") <= 6


def test_a_loss_in_a_job_that_never_ends_by_itself_lapses_with_a_new_build():
    limit = {"status": 143, "partial": True}
    job = Career().add(**limit).add(how="r", messages=600, **limit).add(**limit)
    assert job.cause == "slower"
    job.rebuild()
    assert job.add(**limit).cause is None


def test_the_tasks_of_an_array_that_were_under_way_are_no_second_try():
    job = Career().add().add(300, "r")
    for _ in range(20):
        job.add(300, "r", began_s=11)
    assert word(job.follow(12, times(r=80))) == "p" * 10 + "rr"


def test_tuning_that_loses_goes_and_renumbering_stays():
    assert Career().follow(6, times(rt=130, r=80), tune=True) == ["p", "rt", "rt", "r", "r", "r"]


def test_renumbering_that_loses_goes_and_tuning_stays():
    assert Career().follow(6, times(rt=190, r=200, t=90), tune=True) == ["p", "rt", "r", "t", "t", "t"]


def test_a_failure_ends_all_that_was_done_to_the_run_and_nothing_else():
    both, tuned = (Career().add().add(None, how, status=1).ruling for how in ("rt", "t"))
    assert (both.against_renumbering.cause, both.against_tuning.cause) == ("failed", "failed")
    assert (tuned.against_renumbering, tuned.against_tuning.cause) == (None, "failed")


@pytest.mark.parametrize(("ratio", "most_wrong"), [(0.9, 1), (1.3, 1)])
def test_under_noise_the_policy_is_seldom_wrong_and_never_flutters(ratio, most_wrong):
    """benchmarks/history.py has the rates."""
    wrong = 0
    for seed in range(20):
        chance, job = random.Random(seed), Career()

        def seconds(how, chance=chance):
            return 100 * (ratio if how else 1) * math.exp(chance.gauss(0, 0.05)) * (2 if chance.random() < 0.05 else 1)

        assert word(job.follow(30, seconds)).count("ppr") <= 2
        wrong += (job.cause == "slower") != (ratio > 1)
    assert wrong <= most_wrong


@pytest.mark.parametrize("seed", range(12))
def test_pruning_keeps_whatever_a_refusal_rests_on(seed):
    """One copy keeps every run, and the other no more than it must."""
    chance, whole, pruned = random.Random(seed), Career(), Career()
    ratio, tune = chance.choice([0.8, 1.2, 2]), seed % 2
    rare = [{"status": 139, "partial": True}, {"objection": "no"}, {"status": 1}, {"seconds": None, "status": 1}]
    for _ in range(90):
        ruling = whole.ruling
        assert pruned.ruling == ruling
        how = "r" * (not ruling.against_renumbering) + "t" * (tune and not ruling.against_tuning)
        event = chance.choice(rare) if chance.random() < 0.08 else {}
        for job in (whole, pruned):
            job.add(**{"seconds": 100 * (ratio if how else 1), "how": how, **event})
        pruned.prune()
    assert len(pruned.runs) < 45
