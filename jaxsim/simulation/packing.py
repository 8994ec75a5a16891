"""Laying a graph out in lanes, and padding it to one of few shapes so that programs are reused."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int
from scipy import sparse

from jaxsim.arrays import Ragged, offsets
from jaxsim.engine.program import Graph
from jaxsim.simulation.contraction import without_implied
from jaxsim.simulation.lanes import cover
from jaxsim.simulation.routes import rows_of

# Local clocks save steps only where much goes on at once, and take as long again to compile.
_MOST_LANES_ON_ONE_CLOCK = 64


class Tasks(NamedTuple):
    """A graph's structure, in any order."""

    deps: Ragged
    depth: Int[np.ndarray, " tasks"]  # rises along dependencies
    route: Int[np.ndarray, " tasks"]
    shares: sparse.csr_array  # [route, link]


class Laid(NamedTuple):
    """A graph whose tasks lie lane after lane."""

    task: Int[np.ndarray, " tasks"]  # which of the caller's tasks lies at each position
    lane: Int[np.ndarray, " tasks"]
    route: Int[np.ndarray, " tasks"]
    deps: Ragged
    shares: sparse.csr_array  # [route, link]


class Shape(NamedTuple):
    """The sizes that a compiled program is made for."""

    lanes: int
    links: int
    tasks: int
    deps: int
    routes: int
    hops: int
    dep_slots: int
    hop_slots: int


def lay_out(tasks: Tasks) -> Laid:
    deps, depth, route, shares = tasks
    lane = cover(deps, depth, route)
    task = np.lexsort((depth, lane))
    position = np.argsort(task)
    moved = Ragged.from_pairs(position[deps.row], position[deps.values], deps.rows)
    return Laid(task, lane[task], route[task], without_implied(moved, lane[task]), shares)


def table_size(needed: int, least: int = 256) -> int:
    """A power of two, with room for one entry of padding."""
    return max(least, 1 << needed.bit_length())


def _width(needed: int) -> int:
    """Every step pays for its width, so the sizes are closer: 16, 24, 32, 40, 48, 56, 64, 80..."""
    grain = max(8, 1 << max(0, (needed - 1).bit_length() - 3))
    return max(16, -(-needed // grain) * grain)


def shape_of(laid: Laid) -> Shape:
    lanes = int(laid.lane.max(initial=0)) + 1

    def slots(per_task: np.ndarray) -> int:
        widest = np.zeros(lanes, np.int64)
        np.maximum.at(widest, laid.lane, per_task)
        return table_size(max(0, int(widest.sum()) - 1), 64)

    routes, links = len(laid.shares.indptr) - 1, int(laid.shares.indices.max(initial=0)) + 1
    return Shape(
        lanes=_width(lanes),
        links=_width(links),
        tasks=table_size(len(laid.task)),
        deps=table_size(len(laid.deps.values)),
        routes=table_size(routes),
        hops=table_size(laid.shares.nnz),
        dep_slots=slots(laid.deps.lengths),
        hop_slots=slots(np.diff(laid.shares.indptr)[laid.route]),
    )


def padded(values: np.ndarray, size: int, fill: float) -> Any:
    """`values` at the front of an array of the engine's own types."""
    result = np.full(size, fill, np.float64 if values.dtype.kind == "f" else np.int32)
    result[: len(values)] = values
    return result


def _upcoming_transfers(laid: Laid, none: int) -> tuple[np.ndarray, np.ndarray]:
    position, routed = np.arange(len(laid.task)), np.flatnonzero(laid.route)
    lane = np.r_[laid.lane, -1]

    def next_of(candidates: np.ndarray, at_least: np.ndarray) -> np.ndarray:
        return np.r_[candidates, len(position)][np.searchsorted(candidates, at_least)]

    transfer = next_of(routed, position)
    elsewhere = next_of(routed[1:][np.diff(laid.route[routed]) != 0], transfer + 1)
    return (
        np.where(lane[transfer] == laid.lane, transfer, none),
        np.where(lane[elsewhere] == laid.lane, elsewhere, none),
    )


def pack(laid: Laid, shape: Shape, local_clocks: bool | None = None) -> Graph:
    """The engine's arrays, still in NumPy. All tasks are of one kind until `kind` is replaced."""
    none, bounds = shape.tasks - 1, offsets(np.bincount(laid.lane))
    next_transfer, next_elsewhere = _upcoming_transfers(laid, none)
    deps, shares = laid.deps, laid.shares
    return Graph(
        first=padded(bounds[:-1], shape.lanes, 0),
        end=padded(bounds[1:], shape.lanes, 0),
        lane=padded(laid.lane, shape.tasks, 0),
        route=padded(laid.route, shape.tasks, 0),
        kind=padded(laid.lane[:0], shape.tasks, 0),
        next_transfer=padded(next_transfer, shape.tasks, none),
        next_elsewhere=padded(next_elsewhere, shape.tasks, none),
        dep_start=padded(deps.start, shape.tasks + 1, len(deps.values)),
        dep=padded(deps.values, shape.deps, none),
        dep_task=padded(deps.row, shape.deps, none),
        hop_start=padded(shares.indptr, shape.routes + 1, shares.nnz),
        link=padded(shares.indices, shape.hops, 0),
        share=padded(shares.data.astype(np.float64), shape.hops, 0),
        hop_route=padded(rows_of(shares), shape.hops, 0),
        links=shape.links,
        dep_slots=shape.dep_slots,
        hop_slots=shape.hop_slots,
        local_clocks=shape.lanes > _MOST_LANES_ON_ONE_CLOCK
        if local_clocks is None
        else local_clocks,
    )
