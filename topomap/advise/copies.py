"""From which size a message inside a host should be copied once, by the kernel, and not twice through shared memory.

Each threshold that the library offers is priced with the job's own messages on the probed curves.
"""

import math
from dataclasses import dataclass

import numpy as np

from topomap.advise.inputs import WORTHWHILE, Advice, AdviceInputs, Messages, NoEvidence
from topomap.advise.library import Library
from topomap.base.units import format_bytes, format_seconds, format_size
from topomap.base.values import Floats
from topomap.machine.profile import DOUBLE_COPY, Profile

_SINGLE_COPY = "cma"
_NEVER = math.inf
_SMALLEST_BYTES = 4 << 10
# The probe's copies are not the library's own, so a smaller difference proves nothing.
_CLEAR_GAIN = 0.15
_PROBE = "run `topomap probe copy` on a compute node, and place with --node on its folder"


@dataclass(frozen=True)
class _Choice:
    """The thresholds in bytes that a library can be given, and the one that it has if that is known."""

    thresholds: tuple[float, ...]
    default: float | None


def advise(inputs: AdviceInputs) -> Advice:
    choice = _choice(inputs.library)
    profiles = [share.node.profile for share in inputs.job.resources]
    if reason := max(profile.forbidden_copies.get(_SINGLE_COPY, "") for profile in profiles):
        refusal = f"The system refused process_vm_readv to the probe: {reason}."
        return Advice("Turn the single copy off.", (refusal,), {}, _settings(inputs.library, _NEVER))
    if not any(profile.copies for profile in profiles):
        raise NoEvidence(f"the copies were not measured; {_PROBE}")

    messages, double_s, single_s = _priced(inputs)

    def seconds(threshold: float) -> float:
        return float(np.where(messages.size_bytes >= threshold, single_s, double_s).sum())

    best = min(choice.thresholds, key=seconds)
    figures = {"double_copy_s": seconds(_NEVER), "single_copy_s": seconds(0), "best_s": seconds(best)}
    evidence = [
        f"{format_bytes(float(messages.count @ messages.size_bytes))} move inside hosts in messages of "
        f"{format_size(_SMALLEST_BYTES)} or more. At the probed rates, hot and cold, they take "
        f"{format_seconds(seconds(_NEVER))} with two copies and {format_seconds(seconds(0))} with one, over all ranks."
    ]
    if choice.default is not None:
        gain_s = seconds(choice.default) - seconds(best)
        habit = "always copies twice" if choice.default == _NEVER else f"copies once from {format_size(choice.default)}"
        evidence.append(f"The library {habit}; the best choice saves {format_seconds(gain_s)}.")
        rank_s = (inputs.wall_s or 0) * inputs.plan.ranks
        if gain_s <= max(_CLEAR_GAIN * seconds(choice.default), WORTHWHILE * rank_s):
            return Advice("Keep the library's way of copying.", tuple(evidence), figures)
    elif max(seconds(0), seconds(_NEVER)) * (1 - _CLEAR_GAIN) <= seconds(best):
        return Advice("Keep the library's way of copying.", tuple(evidence), figures)
    if inputs.library.is_open_mpi and inputs.transport != "tcp":
        evidence.append("The settings are for Open MPI's own shared memory. Under its UCX layer they do nothing.")
    if choice.default == _NEVER:
        evidence.append("This MPICH can fail with it unless kernel.yama.ptrace_scope is 0 or absent on every host.")
    settings = _settings(inputs.library, best)
    if best == _NEVER:
        return Advice("Turn the single copy off.", tuple(evidence), figures, settings)
    return Advice(
        f"Copy once from {format_size(best)}.", tuple(evidence), figures | {"threshold_bytes": best}, settings
    )


def _choice(library: Library) -> _Choice:
    powers = tuple(float(_SMALLEST_BYTES << shift) for shift in range(11))
    if library.is_open_mpi:  # its threshold is its eager limit, which cannot pass the size of a fragment
        return _Choice((*powers[:4], _NEVER), 4 << 10)
    if library.name == "cray":
        raise NoEvidence("Cray MPICH copies through XPMEM, which the probe does not measure")
    if library.name == "mpich" and library.older_than(4, 3):
        raise NoEvidence(f"{library} has no single copy by process_vm_readv to set")
    if library.name == "mpich" and library.older_than(5):
        return _Choice((*powers, _NEVER), _NEVER)
    return _Choice((*powers, _NEVER), 8 << 10 if library.name == "mpich" else None)


def _priced(inputs: AdviceInputs) -> tuple[Messages, Floats, Floats]:
    """The larger messages inside hosts whose cores' level was probed, and each row's time by either method."""
    job, messages = inputs.job, inputs.messages
    inside = job.host[messages.src] == job.host[messages.dst]
    messages = messages.take(inside & (messages.size_bytes >= _SMALLEST_BYTES))
    if not len(messages):
        raise NoEvidence(f"no message of {format_size(_SMALLEST_BYTES)} or more stays inside a host")
    share_pairs, pair = np.unique(
        np.c_[job.resource_index[messages.src], job.resource_index[messages.dst]], axis=0, return_inverse=True
    )
    paths: dict[tuple[int, str], tuple[Profile, list[int]]] = {}
    for index, (one, other) in enumerate(share_pairs.tolist()):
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


def _settings(library: Library, threshold: float) -> dict[str, str]:
    if threshold == _NEVER:
        return {
            "openmpi4": {"OMPI_MCA_btl_vader_single_copy_mechanism": "none"},
            "openmpi5": {"OMPI_MCA_smsc": "^cma"},  # it ignores version 4's setting
            "mpich": {"MPIR_CVAR_CH4_CMA_ENABLE": "0"},
            "intelmpi": {"I_MPI_SHM_CMA": "0"},
        }.get(library.name, {})
    size = str(int(threshold))
    return {
        "openmpi4": {"OMPI_MCA_btl_vader_eager_limit": size},
        "openmpi5": {"OMPI_MCA_btl_sm_eager_limit": size},
        "mpich": {"MPIR_CVAR_CH4_CMA_ENABLE": "1", "MPIR_CVAR_CH4_IPC_CMA_P2P_THRESHOLD": size},
        "intelmpi": {"I_MPI_SHM_CMA": "1", "I_MPI_SHM_CMA_THRESHOLD": size},
    }.get(library.name, {})
