"""Derivatives of a recorded run: a linear replay, forwards for tangents and backwards for gradients.

While its rate r holds, a transfer has moved  r * t - c  bytes by time t. Keep  owed = size + c:

    when its rate changes at time t:   owed += (r_new - r_old) * t
    it ends at:                        finish = owed / r

Both replays linearise these two lines, step by step. The tape says who was sending, and the rates
are solved again, so memory is that of the tasks and the cost does not depend on how many inputs
are differentiated. Events that share a step and a group of transfers move by their mean.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxsim.engine.clocks import group_minimum
from jaxsim.engine.fair_share import Filling, fair_rates, no_filling, pull_rates, push_rates
from jaxsim.engine.loop import Tape, task_at
from jaxsim.engine.program import Costs, Graph
from jaxsim.engine.sweeps import Entries, Sweeps, add, minima, take


class Record(NamedTuple):
    graph: Graph
    bandwidth: Float[Array, " links"]
    tape: Tape
    steps: Int[Array, ""]
    release: Float[Array, " tasks"]
    finish: Float[Array, " tasks"]
    dep_weight: Float[Array, " deps"]  # shared equally by a task's last dependencies


class _Events(NamedTuple):
    """What happened to the head of each lane in one step."""

    released: Bool[Array, " lanes"]  # its delay ended
    done: Bool[Array, " lanes"]
    before: Bool[Array, " lanes"]  # it was sending before the step
    after: Bool[Array, " lanes"]
    hops: Entries  # of the lanes that sent before or after
    leader: Int[Array, " lanes"]  # the first lane of its group that began or ended
    time: Float[Array, " lanes"]  # of that event; 0 where its group had none
    touched: Bool[Array, " lanes"]  # its group had one
    weight: Float[Array, " lanes"]  # of its own event in the group's mean


def _sum_by_leader(on: Sweeps, leader: Array, values: Array) -> Array:
    """The sum of the values over each lane's group."""
    lanes = on.lanes(len(leader))

    def visit(lane: Array) -> list[tuple[Array, Array]]:
        return [(take(leader, lane), take(values, lane))]

    return take(on.fold(lanes, visit, (add, jnp.zeros_like(values)))[0], leader)


def _events(on: Sweeps, record: Record, task: Array, step: Array) -> _Events:
    graph = record.graph
    began_in, ended_in = take(record.tape.began_in, task), take(record.tape.ended_in, task)
    real = task != graph.padding
    before = (began_in < step) & (step <= ended_in)
    after = (began_in <= step) & (step < ended_in)
    due, sends = before ^ after, before | after
    hops = on.expand(graph.routes, take(graph.route, task), sends)

    lane = jnp.arange(len(task), dtype=jnp.int32)
    # A lone event needs no search for its group: the rates outside it do not change.
    several = due.sum(dtype=jnp.int32) > 1
    own = jnp.where(due, lane.astype(float), jnp.inf)
    first = group_minimum(on, graph, hops.only_if(several), own, sends)
    first = jnp.where(several, first, minima(own)[0])
    touched = sends & (first < jnp.inf)
    leader = jnp.where(touched, first, lane).astype(jnp.int32)

    own_time = jnp.where(after, take(record.release, task), take(record.finish, task))
    time = jnp.where(touched, take(own_time, leader), 0)
    weight = due / _sum_by_leader(on, leader, due.astype(float)).clip(1)
    released, done = real & (began_in == step), real & (ended_in == step)
    return _Events(released, done, before, after, hops, leader, time, touched, weight)


def _rates(on: Sweeps, record: Record, hops: Entries, sending: Array) -> Filling:
    return fair_rates(on, on.keep(hops, partial(take, sending)), len(sending), record.bandwidth)


def _per_rate(values: Array, rate: Array, lanes: Array) -> Array:
    return jnp.where(lanes, values / jnp.where(lanes, rate, 1), 0)


class _Forward(NamedTuple):
    step: Int[Array, ""]
    head: Int[Array, " lanes"]
    rate: Float[Array, " lanes"]
    d_rate: Float[Array, " lanes"]
    d_owed: Float[Array, " lanes"]
    d_finish: Float[Array, " tasks"]


def push_forward(on: Sweeps, record: Record, d_costs: Costs) -> Float[Array, " tasks"]:
    """The change in every finish for a change in the costs."""
    graph = record.graph

    def replay(state: _Forward) -> _Forward:
        task = task_at(graph, state.head)
        now = _events(on, record, task, state.step)
        begins, ends = now.after & ~now.before, now.before & ~now.after

        def from_dependency(lane: Array, dep: Array, weight: Array) -> list[tuple[Array, Array]]:
            return [(lane, weight * take(state.d_finish, dep))]

        deps = on.expand(graph.dependencies(record.dep_weight), task, now.released)
        (d_release,) = on.fold(deps, from_dependency, (add, take(d_costs.delay, task)))
        d_end = _per_rate(state.d_owed - state.d_rate * now.time, state.rate, ends)
        d_time = _sum_by_leader(on, now.leader, now.weight * jnp.where(ends, d_end, d_release))

        filling = _rates(on, record, now.hops, now.after)
        d_rate = push_rates(on, now.hops, filling, d_costs.bandwidth)
        d_owed = jnp.where(begins, take(d_costs.size, task), state.d_owed)
        d_owed += (d_rate - state.d_rate) * now.time + (filling.rate - state.rate) * d_time
        d_finish = on.store(state.d_finish, task, jnp.where(ends, d_time, d_release), now.done)
        return _Forward(
            state.step + 1, state.head + now.done, filling.rate, d_rate, d_owed, d_finish
        )

    zero = jnp.zeros(graph.first.shape)
    start = _Forward(jnp.int32(0), graph.first, zero, zero, zero, jnp.zeros_like(record.finish))
    return lax.while_loop(lambda state: on.any(state.step < record.steps), replay, start).d_finish


class _Backward(NamedTuple):
    """`by_x` is the derivative of the output by x."""

    step: Int[Array, ""]
    head: Int[Array, " lanes"]
    filling: Filling  # after the step
    by_rate: Float[Array, " lanes"]
    by_owed: Float[Array, " lanes"]
    by_finish: Float[Array, " tasks"]
    by_costs: Costs


def pull_back(on: Sweeps, record: Record, by_finish: Float[Array, " tasks"]) -> Costs:
    """The transpose of `push_forward`: its lines, last to first."""
    graph = record.graph

    def rewind(state: _Backward) -> _Backward:
        task = task_at(graph, state.head)
        now = _events(on, record, task, state.step)
        begins, ends = now.after & ~now.before, now.before & ~now.after
        filling = _rates(on, record, now.hops, now.before)

        by_rate = state.by_rate + state.by_owed * now.time
        by_bandwidth = pull_rates(on, now.hops, state.filling, by_rate)
        by_done = jnp.where(now.done, take(state.by_finish, task), 0)
        by_time = state.by_owed * (state.filling.rate - filling.rate) + jnp.where(ends, by_done, 0)
        by_event = now.weight * _sum_by_leader(on, now.leader, jnp.where(now.touched, by_time, 0))
        by_release = jnp.where(begins, by_event, by_done)
        by_owed = jnp.where(begins, 0, state.by_owed + _per_rate(by_event, filling.rate, ends))

        def to_dependency(lane: Array, dep: Array, weight: Array) -> list[tuple[Array, Array]]:
            return [(dep, weight * take(by_release, lane))]

        deps = on.expand(graph.dependencies(record.dep_weight), task, now.released)
        (by_finish,) = on.fold(deps, to_dependency, (add, state.by_finish))
        by_costs = Costs(
            on.store(state.by_costs.delay, task, by_release, now.released),
            on.store(state.by_costs.size, task, state.by_owed, begins),
            state.by_costs.bandwidth + by_bandwidth,
        )
        step, head = jnp.maximum(state.step - 1, -1), state.head - now.released
        return _Backward(step, head, filling, -by_owed * now.time, by_owed, by_finish, by_costs)

    zero = jnp.zeros(graph.first.shape)
    idle = no_filling(len(zero), len(record.bandwidth))
    nothing = jax.tree.map(jnp.zeros_like, Costs(by_finish, by_finish, record.bandwidth))
    start = _Backward(record.steps - 1, graph.end - 1, idle, zero, zero, by_finish, nothing)
    return lax.while_loop(lambda state: on.any(state.step >= 0), rewind, start).by_costs
