import jax
import numpy as np
import pytest

import jaxsim
from jaxsim.simulation.plan import Detail


@pytest.fixture(scope="module")
def simulation(shared):
    workload = jaxsim.read_workload(shared / "inputs/flow-dag.txt")
    return jaxsim.prepare(workload, jaxsim.star(workload.hosts, bandwidth=12.5e9))


def test_its_counts(simulation):
    workload, plan = simulation.workload, simulation._at(Detail.CONTRACTED).plan
    assert (workload.tasks, workload.transfers, workload.hosts) == (1908, 756, 18)
    assert workload.bytes == pytest.approx(8_355_872_768, abs=1e-3)
    assert (len(plan.entry), plan.laid.lane.max() + 1) == (900, 36)


@pytest.mark.parametrize("shape", [(), (36,)], ids=["folded", "per link"])
def test_its_makespan_and_gradient_on_a_star(simulation, shape, x64):
    bandwidth = np.full(shape, 12.5e9)
    assert simulation.run(bandwidth=bandwidth).makespan == pytest.approx(0.06895458517, rel=1e-9)
    assert simulation.run(bandwidth=np.inf * bandwidth).makespan == pytest.approx(0.0141, rel=1e-12)
    by_log = bandwidth * jax.grad(lambda b: simulation.run(bandwidth=b).makespan)(bandwidth)
    assert by_log.sum() == pytest.approx(-0.05585458517, rel=1e-9)
    # Two layers, with a link up and a link down: four kinds of link, none of them wild.
    assert len(np.unique(np.round(by_log, 11))) <= 4
    assert (by_log < 0).all()


def test_its_makespan_across_two_sites(shared):
    samples = shared / "samples"
    workload = jaxsim.read_workload(
        shared / "inputs/flow-dag.txt", mapping=samples / "flow-dag/node_mapping.txt"
    )
    network = jaxsim.read_network(samples / "ns3-topology/dumbbell_2az_1ms.txt")
    simulation = jaxsim.prepare(
        workload, network, placement=samples / "flow-dag/layer_Id_to_nic_Id.txt"
    )
    assert simulation.run().makespan == pytest.approx(0.074217348, rel=1e-8)
