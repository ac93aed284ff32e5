"""Tells network libraries which cards a rank uses."""

from topomap.launch.job import Job, Share
from topomap.launch.options import LaunchOptions, Variable


def card_variables(job: Job, options: LaunchOptions) -> list[list[Variable]]:
    """For each of `job.shares`."""
    return [_variables(share) for share in job.shares]


def _variables(share: Share) -> list[Variable]:
    if not share.cards:
        return []
    variables = [Variable("TOPOMAP_NICS", ",".join(share.binding.nics))]
    if all(card.fabric in ("infiniband", "roce") for card in share.cards):
        ports = ",".join(f"{card.name}:{card.port}" for card in share.cards)
        # Without the equals sign NCCL takes names as prefixes, and mlx5_1 selects mlx5_10 too.
        variables += [Variable("UCX_NET_DEVICES", ports), Variable("NCCL_IB_HCA", f"={ports}")]
    return variables
