"""A Program: the engine's graph, with the maps between its arrays and the user's.

An `entry` is a task of the workload and a `wire` is a link of the network. The engine's tasks and
links are fewer: each may stand for several.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxsim.engine.program import Costs, Graph, Status
from jaxsim.engine.simulate import simulate
from jaxsim.engine.sweeps import take
from jaxsim.engine.ties import group_max, overall_max
from jaxsim.simulation.result import Result


class Inputs(NamedTuple):
    """Costs in the user's order, padded."""

    bandwidth: Float[Array, " wires"]
    latency: Float[Array, " entries"]
    size: Float[Array, " entries"]
    delay: Float[Array, " entries"]


class Program(NamedTuple):
    graph: Graph
    entry: Int[Array, " tasks"]  # whose costs each task takes; the last entry is padding
    link: Int[Array, " wires"]  # the link that stands for each wire
    load: Float[Array, " wires"]  # the wire's load over that link's; 0 if it is unused
    task: Int[Array, " entries"]  # the padding task where an entry was spliced out
    gate: Int[Array, " entries"]  # entries that wait for the same tasks share a gate
    wait_gate: Int[Array, " waits"]  # a gate,
    wait_task: Int[Array, " waits"]  # and a task that it waits for


def engine_costs(program: Program, inputs: Inputs) -> Costs:
    used = program.load > 0
    capacity = jnp.where(used, inputs.bandwidth / jnp.where(used, program.load, 1), jnp.inf)
    bandwidth = -group_max(-capacity, program.link, program.graph.links, -np.inf)
    latency, size, compute = (take(cost, program.entry) for cost in inputs[1:])
    valid = (compute >= 0) & (latency >= 0) & ~jnp.isnan(inputs.bandwidth).any()
    return Costs(
        jnp.where(valid, compute + jnp.where(size > 0, latency, 0), jnp.nan), size, bandwidth
    )


@jax.jit
def execute(program: Program, inputs: Inputs, step_limit: Int[Array, ""]) -> Result:
    outcome = simulate(program.graph, engine_costs(program, inputs), step_limit)
    times = jnp.where(program.entry == len(program.task) - 1, 0, outcome.finish)
    opens = group_max(
        take(times, program.wait_task), program.wait_gate, len(program.wait_gate), 0.0
    )
    start = take(opens, program.gate)
    finish = jnp.where(program.task == program.graph.padding, start, take(times, program.task))
    last = overall_max(times)
    makespan = jnp.where(outcome.status == int(Status.FINISHED), last, jnp.inf)
    return Result(makespan, start, finish, outcome.status, outcome.steps)
