"""What `jaxsim run` says about a workload on a network."""

import contextlib
import time
from typing import NamedTuple

import numpy as np

from jaxsim.arrays import classes, rounded_bits
from jaxsim.errors import JaxsimError
from jaxsim.network.topology import LINK_CLASSES
from jaxsim.simulation.result import Result
from jaxsim.simulation.simulation import Simulation

PROBE_JITTER = 0.01
FRAGILE = 0.05  # how far that jitter must move a makespan to be worth a warning
_PROBE_SAMPLES = 5
_PROBE_SECONDS = 1.0
_MOST_TASKS_TO_PROBE = 200_000
_LINKS_SHOWN = 5


class LinkLoad(NamedTuple):
    link: int
    name: str
    link_class: str
    bytes: float
    bandwidth: float
    utilisation: float  # its bytes, over what it could carry in the makespan
    alike: int  # how many other links of its class are exactly as busy


class Spread(NamedTuple):
    jitter: float
    seed: int
    makespans: np.ndarray
    noiseless: float


class RunSummary(NamedTuple):
    simulation: Simulation
    makespan: float  # with jitter, the median
    result: Result  # with jitter, of the sample nearest to the median
    free_makespan: float  # with unlimited bandwidth and no latency
    class_bytes: dict[str, float]
    busiest: list[LinkLoad]
    spread: Spread | None
    jittered_makespan: float | None  # the median under PROBE_JITTER, where that is far off

    @property
    def network_cost(self) -> float:
        return max(0.0, self.makespan - self.free_makespan)


def _busiest(simulation: Simulation, carried: np.ndarray, makespan: float) -> list[LinkLoad]:
    network = simulation.network
    busy = carried / network.bandwidth / (makespan or 1)
    level = classes(rounded_bits(busy))[1]
    first, group = classes(-level * len(LINK_CLASSES) + network.link_class)
    return [
        LinkLoad(
            link,
            network.link_name(link),
            LINK_CLASSES[network.link_class[link]],
            float(carried[link]),
            float(network.bandwidth[link]),
            float(busy[link]),
            alike - 1,
        )
        for link, alike in zip(
            first[:_LINKS_SHOWN].tolist(), np.bincount(group).tolist(), strict=False
        )
        if busy[link] > 0
    ]


def _probe(simulation: Simulation, result: Result, seconds: float, seed: int) -> float | None:
    """The median makespan under a little jitter, if that is quick to find and far from the run's."""
    if seconds * _PROBE_SAMPLES > _PROBE_SECONDS:
        return None
    # Jitter breaks ties and can multiply the steps, so the time is held by a limit on them.
    steps = int(result.steps * _PROBE_SECONDS / (_PROBE_SAMPLES * seconds)) + 1
    with contextlib.suppress(JaxsimError):
        runs = (
            simulation.run(jitter=PROBE_JITTER, seed=seed, sample=sample, max_steps=steps)
            for sample in range(_PROBE_SAMPLES)
        )
        median = float(np.median([run.makespan for run in runs]))
        if abs(median - result.makespan) > FRAGILE * result.makespan:
            return median
    return None


def summarise(simulation: Simulation, jitter: float, samples: int, seed: int) -> RunSummary:
    # Noisy runs cannot be folded. Giving the sizes keeps the others from it too, so that one
    # compiled program serves them all.
    probing = simulation.workload.tasks <= _MOST_TASKS_TO_PROBE
    size = simulation.workload.size if probing or jitter else None
    free = simulation.run(bandwidth=np.inf, latency=0.0, size=size)
    began = time.perf_counter()
    result = simulation.run(size=size)
    seconds = time.perf_counter() - began

    makespan, spread, jittered = float(result.makespan), None, None
    if jitter:
        spread = Spread(jitter, seed, simulation.sample(jitter, samples, seed=seed), makespan)
        makespan = float(np.median(spread.makespans))
        nearest = int(np.argmin(np.abs(spread.makespans - makespan)))
        result = simulation.run(jitter=jitter, seed=seed, sample=nearest)
        free = simulation.run(
            bandwidth=np.inf, latency=0.0, jitter=jitter, seed=seed, sample=nearest
        )
    elif probing:
        jittered = _probe(simulation, result, seconds, seed)

    carried, link_class = simulation.link_bytes(), simulation.network.link_class
    class_bytes = {
        name: float(carried[link_class == index].sum())
        for index, name in enumerate(LINK_CLASSES)
        if index in link_class
    }
    busiest = _busiest(simulation, carried, makespan)
    return RunSummary(
        simulation, makespan, result, float(free.makespan), class_bytes, busiest, spread, jittered
    )
