"""Kinds: classes of tasks, and of links, that a symmetry of the graph and its costs may swap.

Colour refinement, with whole sweeps along the dependencies in place of single hops.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, UInt64
from scipy import sparse

from jaxsim.arrays import Ragged, classes, distinct, hash_rows, mix, rounded_bits
from jaxsim.simulation.packing import Tasks

_MOST_ROUNDS = 8
_WIDE = 24  # tasks to a level, from which NumPy repays its calls


class Kinds(NamedTuple):
    task: Int[np.ndarray, " tasks"]  # numbered so that it rises with depth
    link: Int[np.ndarray, " links"]
    stable: bool  # false if refinement stopped early, so that some classes may be too coarse


Sweep = Callable[[np.ndarray], np.ndarray]


def _task_by_task(neighbours: Ragged, order: np.ndarray) -> Sweep:
    lists, tasks = neighbours.lists(), order.tolist()

    def sweep(colour: np.ndarray) -> np.ndarray:
        colours = colour.view(np.int64).tolist()
        for task in tasks:
            colours[task] = hash((colours[task], *sorted(map(colours.__getitem__, lists[task]))))
        return np.array(colours, np.int64).view(np.uint64)

    return sweep


def _level_by_level(neighbours: Ragged, order: np.ndarray, bounds: list[int]) -> Sweep:
    start, values = neighbours.select(order)

    def sweep(colour: np.ndarray) -> np.ndarray:
        colour = colour.copy()
        for low, high in itertools.pairwise(bounds):
            near = colour[values[start[low] : start[high]]]
            tasks = order[low:high]
            colour[tasks] = mix(colour[tasks], hash_rows(start[low : high + 1] - start[low], near))
        return colour

    return sweep


def _sweep(neighbours: Ragged, level: np.ndarray) -> Sweep:
    """Gives each task a colour made of its own and of its neighbours' new ones, at lower levels."""
    order = np.argsort(level, kind="stable")
    bounds = [0, *(np.flatnonzero(np.diff(level[order])) + 1).tolist(), len(order)]
    if len(order) < _WIDE * len(bounds):
        return _task_by_task(neighbours, order)
    return _level_by_level(neighbours, order, bounds)


def _gathered(matrix: sparse.csr_array, colour: np.ndarray) -> np.ndarray:
    return hash_rows(matrix.indptr, mix(colour[matrix.indices], rounded_bits(matrix.data)))


def find_kinds(
    tasks: Tasks,
    task_colour: UInt64[np.ndarray, " tasks"],
    link_colour: UInt64[np.ndarray, " links"],
    by_future: bool,
) -> Kinds:
    """Tasks of a kind have equal pasts, so equal times; with `by_future`, equal futures too."""
    deps, depth, route, shares = tasks
    sweeps = [_sweep(deps, depth)]
    if by_future:
        sweeps.append(_sweep(deps.transposed(deps.rows), -depth))
    routes_on = sparse.csr_array(shares.T)
    users = Ragged.from_pairs(route, np.arange(len(route)), len(shares.indptr) - 1)
    colour, found, stable = task_colour, 0, False
    for _ in range(_MOST_ROUNDS):
        route_colour = hash_rows(users.start, mix(colour[users.values]))
        link_colour = mix(link_colour, _gathered(routes_on, route_colour))
        colour = mix(colour, _gathered(shares, link_colour)[route])
        for sweep in sweeps:
            colour = sweep(colour)
        previous, found = found, len(distinct(colour))
        stable = found == previous
        if stable or found == len(colour):
            break
    return Kinds(
        classes(depth * len(colour) + classes(colour)[1])[1], classes(link_colour)[1], stable
    )


def fold(tasks: Tasks, kinds: Kinds) -> Tasks:
    """One task and one link of each kind. A link's shares count everyone who really crosses it."""
    assert kinds.stable
    first, _ = classes(kinds.task)
    copies, links = np.bincount(kinds.task)[kinds.task[first]], np.bincount(kinds.link)
    deps = Ragged.from_pairs(kinds.task[tasks.deps.row], kinds.task[tasks.deps.values], len(first))
    merge = sparse.csr_array(
        (1 / links[kinds.link], (np.arange(len(kinds.link)), kinds.link)),
        shape=(len(kinds.link), len(links)),
    )

    # A folded route is a route and a number of copies. Route 0 stays first, and empty.
    route = np.r_[0, tasks.route[first]]
    copies = np.where(route > 0, np.r_[0, copies], 0)
    example, folded = classes(route * (copies.max() + 1) + copies)
    shares = (
        sparse.diags_array(copies[example].astype(float)) @ tasks.shares[route[example]] @ merge
    )
    return Tasks(deps, tasks.depth[first], folded[1:], sparse.csr_array(shares))
