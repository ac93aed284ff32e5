"""SimGrid, with its own routing and its own model of shared links, judges plans for 1,024 ranks."""

import functools

import pytest
from support import simgrid
from support.judging import PATTERNS, PLATFORMS, placements

pytestmark = pytest.mark.slow


def assert_least(results):
    assert results["topomap"] == min(results.values()), results


@functools.cache
def routes_of(network):
    return simgrid.routes_of(PLATFORMS[network])


@pytest.mark.parametrize("pattern", PATTERNS)
def test_on_a_fat_tree_no_other_placement_is_faster(pattern):
    rows = PATTERNS[pattern]()
    hosts = placements("fat tree", rows)
    seconds = {name: simgrid.simulated_seconds(PLATFORMS["fat tree"], rows, host) for name, host in hosts.items()}
    assert_least(seconds)


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("network", ["torus", "dragonfly"])
def test_no_other_placement_loads_the_busiest_link_less(network, pattern):
    rows = PATTERNS[pattern]()
    hosts = placements(network, rows)
    loads = {name: simgrid.busiest_link_bytes(routes_of(network), rows, host) for name, host in hosts.items()}
    assert_least(loads)
