"""From which size a message inside a host should be copied once, by the kernel, and not twice through shared memory.

Each threshold that the library offers is priced with the job's own messages on the probed curves.
"""

import numpy as np

from topomap.advise.inputs import WORTHWHILE, Advice, AdviceInputs, Messages, NoEvidence
from topomap.advise.memory import backlog_bytes, memory_risk
from topomap.base.units import format_bytes, format_seconds, format_size
from topomap.base.values import Floats
from topomap.machine.profile import DOUBLE_COPY, Profile
from topomap.system.mpi.layer import NEVER

_SINGLE_COPY = "cma"
_SMALLEST_BYTES = 4 << 10
# The probe's copies are not the library's own, so a smaller difference proves nothing.
_CLEAR_GAIN = 0.15
_PROBE = "run `topomap probe copy` on a compute node, and place with --node on its folder"


def advise(inputs: AdviceInputs) -> Advice:
    default, largest_bytes, caveat, obstacle = inputs.library.single_copy(inputs.protocol, inputs.traffic.settings)
    if obstacle:
        raise NoEvidence(obstacle)
    profiles = [resources.node.profile for resources in inputs.job.resources]
    if reason := max(profile.forbidden_copies.get(_SINGLE_COPY, "") for profile in profiles):
        refusal = f"The system refused process_vm_readv to the probe: {reason}."
        return Advice("Turn the single copy off.", (refusal,), {}, inputs.spell("no-single-copy"))
    if not any(profile.copies for profile in profiles):
        raise NoEvidence(f"the copies were not measured; {_PROBE}")

    messages, double_s, single_s = _priced(inputs)

    def seconds(threshold: float) -> float:
        return float(np.where(messages.size_bytes >= threshold, single_s, double_s).sum())

    thresholds = [float(_SMALLEST_BYTES << shift) for shift in range((largest_bytes // _SMALLEST_BYTES).bit_length())]
    best = min([*thresholds, NEVER], key=seconds)
    figures = {"double_copy_s": seconds(NEVER), "single_copy_s": seconds(0), "best_s": seconds(best)}
    evidence = [
        f"{format_bytes(float(messages.count @ messages.size_bytes))} move inside hosts in messages of "
        f"{format_size(_SMALLEST_BYTES)} or more. At the probed rates, hot and cold, they take "
        f"{format_seconds(seconds(NEVER))} with two copies and {format_seconds(seconds(0))} with one, over all ranks."
    ]
    if default is not None:
        gain_s = seconds(default) - seconds(best)
        habit = "always copies twice" if default == NEVER else f"copies once from {format_size(default)}"
        evidence.append(f"The library {habit}; the best choice saves {format_seconds(gain_s)}.")
        figures["saved_s"] = gain_s / inputs.plan.ranks
        rank_s = (inputs.wall_s or 0) * inputs.plan.ranks
        if gain_s <= max(_CLEAR_GAIN * seconds(default), WORTHWHILE * rank_s):
            return Advice("Keep the library's way of copying.", tuple(evidence), figures)
    elif max(seconds(0), seconds(NEVER)) * (1 - _CLEAR_GAIN) <= seconds(best):
        return Advice("Keep the library's way of copying.", tuple(evidence), figures)
    if caveat:
        evidence.append(caveat)
    risk = "it depends on the library's set-up" if caveat or default is None else _risk(inputs, default, best)
    if best == NEVER:
        return Advice("Turn the single copy off.", tuple(evidence), figures, inputs.spell("no-single-copy"), risk=risk)
    figures["threshold_bytes"] = best
    settings = inputs.spell("single-copy", int(best))
    return Advice(f"Copy once from {format_size(best)}.", tuple(evidence), figures, settings, risk=risk)


def _risk(inputs: AdviceInputs, present_bytes: float, new_bytes: float) -> str:
    """A sender waits for the receiver to make a single copy, and may not wait for a double one."""
    if new_bytes < present_bytes:
        return "more sends would wait for their receiver, which deadlocks a program that counts on buffering"
    # With the single copy off, Open MPI keeps its eager limit and MPICH has none.
    return memory_risk(inputs, backlog_bytes(inputs, present_bytes, new_bytes))


def _priced(inputs: AdviceInputs) -> tuple[Messages, Floats, Floats]:
    """The larger messages inside hosts whose cores' level was probed, and each row's time by either method."""
    job, messages = inputs.job, inputs.messages
    inside = ~inputs.crosses(messages.src, messages.dst)
    messages = messages.take(inside & (messages.size_bytes >= _SMALLEST_BYTES))
    if not len(messages):
        raise NoEvidence(f"no message of {format_size(_SMALLEST_BYTES)} or more stays inside a host")
    ends, pair = np.unique(job.resource_index[np.c_[messages.src, messages.dst]], axis=0, return_inverse=True)
    paths: dict[tuple[int, str], tuple[Profile, list[int]]] = {}
    for index, (one, other) in enumerate(ends.tolist()):
        node, cpus = job.resources[one].node, (job.resources[one].binding.cpus[0], job.resources[other].binding.cpus[0])
        if cpus[0] != cpus[1]:
            paths.setdefault((id(node), node.parting(*cpus)), (node.profile, []))[1].append(index)
    seconds = np.full((2, len(messages)), np.nan)
    for (_, level), (profile, indexes) in paths.items():
        rows = np.isin(pair.ravel(), indexes)
        for row, method in zip(seconds, (DOUBLE_COPY, _SINGLE_COPY), strict=True):
            row[rows] = messages.count[rows] * _message_s(profile, method, level, messages.size_bytes[rows])
    known = ~np.isnan(seconds).any(axis=0)
    if not known.any():
        raise NoEvidence(f"the copies were not measured between cores as far apart as the plan's; {_PROBE}")
    return messages.take(known), seconds[0, known], seconds[1, known]


def _message_s(profile: Profile, method: str, level: str, sizes_bytes: Floats) -> Floats:
    """The mean of hot and cold buffers, since the trace does not tell which the program has. NaN if not measured."""
    curves = [curve for cold in (False, True) if (curve := profile.copy_curve(method, level, cold=cold))]
    rates = [np.interp(np.log(sizes_bytes), np.log(curve.sizes_bytes), curve.bytes_per_s) for curve in curves]
    return np.asarray(np.mean(sizes_bytes / np.array(rates), axis=0)) if rates else np.full(len(sizes_bytes), np.nan)
