"""Batches, spread over the devices of this host in chunks that fit their memory."""

import collections
import contextlib
import functools
import operator
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

_AXIS = "members"
_MOST_THREADS = 16
_WIDEST = 256  # members on one accelerator: all take as many steps as the longest
_WORKSPACE = 16  # a run's memory at most, over that of its arrays
_MEMORY_IF_UNKNOWN = 4 << 30


def _bytes(tree: Any) -> int:
    return sum(leaf.nbytes for leaf in jax.tree.leaves(tree))


def members_per_device(member_bytes: int) -> int:
    """A power of two. A CPU takes a batch one by one, so there each member gets a thread instead."""
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        return 1
    memory = (device.memory_stats() or {}).get("bytes_limit", _MEMORY_IF_UNKNOWN)
    fitting = min(_WIDEST, memory // (2 * _WORKSPACE * max(1, member_bytes)))  # two run at a time
    return 1 << max(0, fitting.bit_length() - 1)


def batch_width() -> int:
    """How many small members keep every device busy."""
    return jax.local_device_count() * members_per_device(0)


def _threads() -> int:
    if jax.default_backend() != "cpu":
        return 2  # one batch is copied while the other runs
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_THREADS)


class Batched:
    """Maps `function(*common, *member)` over members. Those of one shape share a `vmap`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._compiling: dict[tuple, threading.Lock] = collections.defaultdict(threading.Lock)
        self._compiled: set[tuple] = set()

    @functools.cached_property
    def _program(self) -> Callable[..., Any]:
        def batch(common: tuple, members: tuple) -> Any:
            return jax.vmap(functools.partial(self._function, *common))(*members)

        if jax.local_device_count() == 1:
            return jax.jit(batch)
        mesh, split = Mesh(np.array(jax.local_devices()), (_AXIS,)), PartitionSpec(_AXIS)
        specs = PartitionSpec(), split
        return jax.jit(
            jax.shard_map(batch, mesh=mesh, in_specs=specs, out_specs=split, check_vma=False)
        )

    @property
    def shapes(self) -> int:
        """How many programs it has compiled."""
        return len(self._compiled)

    def _run(self, common: tuple, members: list[tuple], width: int, shape: tuple) -> list[Any]:
        # Two widths only, since each is compiled: a full batch, or one member for each device.
        width = width if len(members) > jax.local_device_count() else jax.local_device_count()
        filled = [*members, *members[-1:] * (width - len(members))]
        stacked, key = jax.tree.map(lambda *leaves: np.stack(leaves), *filled), (shape, width)
        once = contextlib.nullcontext() if key in self._compiled else self._compiling[key]
        with jax.enable_x64(True), once:
            result = self._program(common, stacked)
            self._compiled.add(key)
        result = jax.device_get(result)
        return [jax.tree.map(operator.itemgetter(place), result) for place in range(len(members))]

    def map(self, members: Iterable[tuple], common: tuple = ()) -> list[Any]:
        """Each batch starts as soon as it is full, while the members after it are still being made."""
        waiting, widths = dict[tuple, dict[int, tuple]](), dict[tuple, int]()
        started, threads = list[tuple[list[int], Future]](), _threads()
        pool, shared = ThreadPoolExecutor(threads), tuple(map(np.shape, jax.tree.leaves(common)))

        def start(shape: tuple) -> None:
            batch = waiting.pop(shape)
            work = common, list(batch.values()), widths[shape], (shared, shape)
            started.append((list(batch), pool.submit(self._run, *work)))
            if len(started) > 2 * threads:  # do not make members far ahead of the engine
                started[-2 * threads - 1][1].result()

        try:
            for index, member in enumerate(members):
                leaves, tree = jax.tree.flatten(member)
                shape = tree, *(leaf.shape for leaf in leaves)
                if shape not in widths:
                    each = members_per_device(_bytes((common, member)))
                    widths[shape] = jax.local_device_count() * each
                waiting.setdefault(shape, {})[index] = member
                if len(waiting[shape]) == widths[shape]:
                    start(shape)
            for shape in list(waiting):
                start(shape)
            results = {}
            for indices, future in started:
                results.update(zip(indices, future.result(), strict=True))
            return [results[index] for index in range(len(results))]
        finally:
            pool.shutdown(cancel_futures=True)
