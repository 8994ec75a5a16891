import numpy as np
import pytest

import jaxsim
from jaxsim.simulation.plan import Detail
from tests.graphs import random_network, random_workload


def plan_of(workload, network):
    return jaxsim.prepare(workload, network)._at(Detail.CONTRACTED).plan


def test_each_lane_is_a_chain_of_ancestors():
    for seed in range(30):
        rng = np.random.default_rng(seed)
        workload = random_workload(rng, tasks=80)
        plan, ancestors = plan_of(workload, random_network(rng)), []
        for deps in workload.deps.lists():
            ancestors.append(set(deps).union(*(ancestors[dep] for dep in deps)))
        for position in np.flatnonzero(np.diff(plan.laid.lane) == 0):
            assert plan.entry[position] in ancestors[plan.entry[position + 1]]


def test_lanes_are_reused_across_a_narrow_stretch():
    builder, last = jaxsim.WorkloadBuilder(), []
    for _ in range(5):
        last = [builder.compute(0, 1.0, after=last) for _ in range(300)]
        for _ in range(300):
            last = builder.compute(0, 1.0, after=last)
    assert plan_of(builder.build(), jaxsim.star(1, 1e9)).laid.lane.max() + 1 == 300


def test_one_wide_task_widens_one_lane():
    builder = jaxsim.WorkloadBuilder()
    sends = [builder.transfer(host, (host + 1) % 100, 1e6) for host in range(100)]
    builder.collective("all_reduce", range(100), 1e6, after=sends)
    shape = plan_of(builder.build(), jaxsim.star(100, 1e9)).sizes.shape
    assert max(shape.dep_slots, shape.hop_slots) <= 256


def test_links_that_carry_the_same_load_merge_into_their_slowest():
    builder = jaxsim.WorkloadBuilder()
    builder.transfer(0, 127, 1e9)
    workload, network = builder.build(), jaxsim.fat_tree(128, 1e9, radix=8)
    assert plan_of(workload, network).laid.shares.nnz == 1
    simulation, bandwidth = jaxsim.prepare(workload, network), network.bandwidth.copy()
    core_link = np.flatnonzero(simulation.link_bytes() == 1e9 / 16)[3]
    bandwidth[core_link] = 1e9 / 64
    assert simulation.run(bandwidth=bandwidth).makespan == pytest.approx(4)
