"""Running steps on the engine, in batches of few shapes."""

import collections
import contextlib
import functools
import itertools
import operator
import os
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxsim.engine.program import Costs, Graph, Status
from jaxsim.engine.simulate import NO_STEP_LIMIT, simulate
from jaxsim.engine.sweeps import take
from jaxsim.engine.ties import overall_max
from jaxsim.simulation.packing import Shape
from jaxsim.simulation.result import raise_if_failed

_MOST_THREADS = 16


class Packed(NamedTuple):
    """A step's structure. A task's costs are those of its slot."""

    graph: Graph
    slot: Int[Array, " tasks"]
    gap: Int[Array, " tasks"]
    window: Int[Array, "2 gaps"]
    repeats: Float[Array, ""]  # the micro-batches left out, over those in a window
    runs: Int[Array, ""]  # 2 if some were left out; 0 for the padding of a batch


class Tables(NamedTuple):
    delay: Float[Array, " slots"]
    size: Float[Array, " slots"]
    bandwidth: Float[Array, " links"]


def rung(needed: Shape) -> Shape:
    """The first of a short ladder of shapes that is large enough: each takes seconds to compile."""
    for lanes, depth in (
        (16 << rise, depth) for rise in itertools.count() for depth in (128, 1024)
    ):
        tasks = lanes * depth
        shape = Shape(
            lanes, lanes * 3 // 2, tasks, 2 * tasks, 16 * lanes, 64 * lanes, 4 * lanes, 8 * lanes
        )
        if all(have >= need for have, need in zip(shape, needed, strict=True)):
            return shape
    raise AssertionError


def step_time(packed: Packed, tables: Tables) -> tuple[Float[Array, ""], Int[Array, ""]]:
    delay, size = take(tables.delay, packed.slot), take(tables.size, packed.slot)

    def run(finish: Array, index: Array) -> tuple[Array, Array]:
        first, last = finish[packed.window]
        gaps = jnp.append((last - first) * packed.repeats, 0.0)
        costs, wanted = (
            Costs(delay + take(gaps, packed.gap), size, tables.bandwidth),
            index < packed.runs,
        )
        outcome = simulate(
            packed.graph, costs, jnp.where(wanted, NO_STEP_LIMIT, 0).astype(jnp.int32)
        )
        finish = jnp.where(wanted, jnp.where(outcome.finish < jnp.inf, outcome.finish, 0), finish)
        return finish, jnp.where(wanted, outcome.status, int(Status.FINISHED))

    finish, statuses = lax.scan(run, jnp.zeros_like(delay), jnp.arange(2))
    status = statuses.max()
    return jnp.where(status == int(Status.FINISHED), overall_max(finish), jnp.inf), status


traced_step_time = jax.jit(step_time)
_times = jax.jit(jax.vmap(step_time))
_slopes = jax.jit(jax.vmap(jax.value_and_grad(step_time, argnums=1, has_aux=True)))


@functools.cache
def batch_width() -> int:
    """Members of one `vmap`. A CPU takes them one by one, so there each gets a thread instead."""
    return 1 if jax.default_backend() == "cpu" else 64


_compiling: dict[tuple, threading.Lock] = collections.defaultdict(threading.Lock)
_compiled: set[tuple] = set()


def _run_batch(function: Any, shape: tuple, batch: list[tuple[Packed, Tables]]) -> list[Any]:
    idle = batch[0][0]._replace(runs=np.int32(0)), batch[0][1]
    stacked = jax.tree.map(
        lambda *leaves: np.stack(leaves), *batch, *[idle] * (batch_width() - len(batch))
    )
    key = function, shape
    with jax.enable_x64(True), contextlib.nullcontext() if key in _compiled else _compiling[key]:
        result = function(*stacked)
        _compiled.add(key)
    result = jax.device_get(result)
    return [jax.tree.map(operator.itemgetter(place), result) for place in range(len(batch))]


def _in_batches(function: Any, steps: Iterable[tuple[Packed, Tables]]) -> list[Any]:
    """Each batch starts as soon as it is full, while the steps after it are still being built."""
    waiting, started, results = dict[tuple, dict[int, Any]](), [], dict[int, Any]()
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:

        def start(shape: tuple) -> None:
            batch = waiting.pop(shape)
            started.append(
                (list(batch), pool.submit(_run_batch, function, shape, list(batch.values())))
            )
            if len(started) > 2 * _MOST_THREADS:  # do not build far ahead of the engine
                started[-2 * _MOST_THREADS][1].result()

        for index, step in enumerate(steps):
            shape = len(step[0].graph.first), len(step[0].slot)
            waiting.setdefault(shape, {})[index] = step
            if len(waiting[shape]) == batch_width():
                start(shape)
        for shape in list(waiting):
            start(shape)
        for members, future in started:
            results.update(zip(members, future.result(), strict=True))
    return [results[index] for index in range(len(results))]


def step_times(steps: Iterable[tuple[Packed, Tables]]) -> list[float]:
    results = _in_batches(_times, steps)
    raise_if_failed([0, *(status for _, status in results)])
    return [float(seconds) for seconds, _ in results]


def step_slopes(steps: Iterable[tuple[Packed, Tables]]) -> list[tuple[float, Tables]]:
    """Each step's time, and its gradient by the tables."""
    results = _in_batches(_slopes, steps)
    raise_if_failed([0, *(status for (_, status), _ in results)])
    return [(float(seconds), slope) for (seconds, _), slope in results]
