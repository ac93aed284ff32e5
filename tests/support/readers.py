"""Traffic and fabrics as plain dictionaries, to compare with what a test wrote into a file."""

import numpy as np


def bytes_by_pair(traffic, column="bytes"):
    pairs = traffic.pairs
    ends = zip(pairs.src.tolist(), pairs.dst.tolist(), strict=True)
    return dict(zip(ends, getattr(pairs, column).tolist(), strict=True))


def as_matrix(traffic):
    matrix = np.zeros((traffic.ranks, traffic.ranks), np.int64)
    np.add.at(matrix, (traffic.pairs.src, traffic.pairs.dst), traffic.pairs.bytes)
    return matrix.tolist()


def cables(fabric):
    """The known speeds of each link, under the key "a-b" with the two names in alphabetical order."""
    names = fabric.hosts + fabric.switches
    return {"-".join(sorted((names[a], names[b]))): speeds for a, b, speeds in fabric.to_networkx().edges(data=True)}
