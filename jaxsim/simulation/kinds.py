"""Kinds: classes of tasks, and of links, that a symmetry of the graph and its costs may swap.

Colour refinement, with whole sweeps along the dependencies in place of single hops.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int, UInt64
from scipy import sparse

from jaxsim.arrays import Ragged, classes, distinct, hash_rows, mix, rounded_bits
from jaxsim.simulation.packing import Tasks

_MOST_ROUNDS = 8


class Kinds(NamedTuple):
    task: Int[np.ndarray, " tasks"]  # numbered so that it rises with depth
    link: Int[np.ndarray, " links"]
    stable: bool  # false if refinement stopped early, so that some classes may be too coarse


def _sweep(colour: np.ndarray, neighbours: list[list[int]], order: list[int]) -> np.ndarray:
    colours = colour.view(np.int64).tolist()
    for task in order:
        colours[task] = hash((colours[task], *sorted(map(colours.__getitem__, neighbours[task]))))
    return np.array(colours, np.int64).view(np.uint64)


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
    order = np.argsort(depth, kind="stable").tolist()
    sweeps = [(deps.lists(), order)]
    if by_future:
        sweeps.append((deps.transposed(deps.rows).lists(), order[::-1]))
    routes_on = sparse.csr_array(shares.T)
    users = Ragged.from_pairs(route, np.arange(len(route)), len(shares.indptr) - 1)
    colour, found, stable = task_colour, 0, False
    for _ in range(_MOST_ROUNDS):
        route_colour = hash_rows(users.start, mix(colour[users.values]))
        link_colour = mix(link_colour, _gathered(routes_on, route_colour))
        colour = mix(colour, _gathered(shares, link_colour)[route])
        for neighbours, direction in sweeps:
            colour = _sweep(colour, neighbours, direction)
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
