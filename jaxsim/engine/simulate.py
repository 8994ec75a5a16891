"""The engine's one entry point. It composes with `jit`, `vmap`, `jvp` and `grad`; x64 must be on."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxsim.engine.clocks import Lookahead, look_ahead
from jaxsim.engine.kernel import run_kernel
from jaxsim.engine.loop import Tape, run_merged, run_ordered
from jaxsim.engine.program import Costs, Graph, Outcome, Status
from jaxsim.engine.sweeps import take
from jaxsim.engine.tangents import Record, pull_back, push_forward
from jaxsim.engine.ties import group_max, tie_weights

NO_STEP_LIMIT = np.iinfo(np.int32).max


def _checked(graph: Graph, costs: Costs) -> tuple[Costs, Lookahead | None, Array]:
    """Costs that the loop can trust, its lookahead, and whether the given ones were valid."""
    finite = (costs.delay < jnp.inf) & (costs.size < jnp.inf)
    valid = (finite & (costs.delay >= 0) & (costs.size >= 0)).all() & (costs.bandwidth >= 0).all()
    delay, size, bandwidth = (jnp.where(valid, cost, 0) for cost in costs)
    per_hop = jnp.where(graph.share > 0, graph.share / jnp.abs(take(bandwidth, graph.link)), 0)
    pace = take(group_max(per_hop, graph.hop_route, len(graph.hop_start) - 1, 0.0), graph.route)
    # Bytes take no time on a route that is empty or infinitely fast.
    costs = Costs(delay, jnp.where(pace > 0, size, 0), bandwidth)
    return costs, look_ahead(graph, costs, pace) if graph.local_clocks else None, valid


def _flagged(outcome: Outcome, valid: Array) -> Outcome:
    finish = jnp.where(valid, outcome.finish, jnp.inf)
    return Outcome(finish, jnp.where(valid, outcome.status, int(Status.INVALID)), outcome.steps)


@jax.custom_jvp
def simulate(graph: Graph, costs: Costs, step_limit: Int[Array, ""]) -> Outcome:
    """Every task's finish. A failure is a status, so one bad member does not spoil a batch."""
    costs, ahead, valid = _checked(graph, costs)
    like = Outcome(costs.delay, step_limit, step_limit)
    return _flagged(run_kernel(run_merged, (graph, costs, ahead, step_limit), like), valid)


@simulate.defjvp
def _simulate_jvp(
    primals: tuple[Graph, Costs, Array], tangents: tuple[Graph, Costs, Array]
) -> tuple[Outcome, Outcome]:
    graph, costs, step_limit = primals
    costs, ahead, valid = _checked(graph, costs)
    like = Outcome(costs.delay, step_limit, step_limit), Tape(graph.lane, graph.lane)
    outcome, tape = run_kernel(run_ordered, (graph, costs, ahead, step_limit), like)
    outcome = _flagged(outcome, valid)

    # A run that failed has no derivative: it replays nothing.
    finished = outcome.status == int(Status.FINISHED)
    tape = Tape(*(jnp.where(finished, steps, -2) for steps in tape))
    waited_for = take(outcome.finish, graph.dep)
    start = group_max(waited_for, graph.dep_task, len(graph.lane), 0.0)
    weights = tie_weights(waited_for, graph.dep_task, start)
    times = start + costs.delay, outcome.finish
    record = Record(graph, costs.bandwidth, tape, outcome.steps * finished, *times, weights)
    d_finish = run_kernel(push_forward, (record, tangents[1]), outcome.finish, transpose=pull_back)
    constant = np.zeros((), jax.dtypes.float0)
    return outcome, Outcome(d_finish, constant, constant)  # pyright: ignore[reportArgumentType]
