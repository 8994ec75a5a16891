import itertools

import numpy as np
import pytest

import jaxsim
from jaxsim.arrays import mix
from jaxsim.network.routing import Router
from jaxsim.network.topology import FABRIC, NIC, NVLINK, cabled
from tests import reference


def random_topology(rng, nodes=12, hosts=6):
    a = np.r_[np.arange(1, nodes), rng.integers(nodes, size=10)]
    b = np.r_[[rng.integers(node) for node in range(1, nodes)], rng.integers(nodes, size=10)]
    a, b = a[a != b], b[a != b]
    classes = rng.choice([NVLINK, NIC, FABRIC], len(a), p=[0.2, 0.4, 0.4])
    host_nodes = np.sort(rng.choice(nodes, hosts, replace=False))
    return cabled(
        "random", [f"node {n}" for n in range(nodes)], host_nodes, [(a, b, 1e9, 0.0, classes)]
    )


def test_equal_split_agrees_with_the_reference_and_ecmp_takes_one_of_its_paths():
    for seed in range(40):
        network = random_topology(np.random.default_rng(seed))
        src, dst = np.array(list(itertools.permutations(network.host_nodes, 2))).T
        split = Router(network).paths(src, dst).toarray()
        hashed = Router(network).paths(src, dst, mix(seed, src, dst)).toarray()
        for pair in range(len(src)):
            expected = reference.path(network, src[pair], dst[pair])
            assert {
                link: split[pair, link] for link in np.flatnonzero(split[pair])
            } == pytest.approx(expected)
            assert set(np.flatnonzero(hashed[pair])) <= set(expected)
            balance = np.bincount(network.dst, hashed[pair], 12) - np.bincount(
                network.src, hashed[pair], 12
            )
            assert balance.tolist() == [
                int(n == dst[pair]) - int(n == src[pair]) for n in range(12)
            ]


def test_ecmp_spreads_transfers_evenly_and_follows_its_seed():
    builder = jaxsim.WorkloadBuilder()
    last = []
    for _ in range(2000):
        last = builder.transfer(0, 15, 1.0, after=last)
    network = jaxsim.fat_tree(16, 1e9, radix=4)
    split, first, again, other = (
        jaxsim.prepare(builder.build(), network, routing=routing, seed=seed).link_bytes()
        for routing, seed in [("equal-split", 0), ("ecmp", 0), ("ecmp", 0), ("ecmp", 1)]
    )
    np.testing.assert_allclose(first, split, rtol=0.15)
    assert (first == again).all()
    assert (first != other).any()


def test_an_unreachable_host_is_named():
    builder = jaxsim.WorkloadBuilder()
    builder.transfer(0, 2, 1.0)
    network = cabled("split", "abc", np.arange(3), [(0, 1, 1e9, 0.0, NIC)])
    with pytest.raises(jaxsim.JaxsimError, match="c is unreachable from a"):
        jaxsim.prepare(builder.build(), network)
