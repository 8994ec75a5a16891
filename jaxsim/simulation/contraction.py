"""Removing what the loop need not see: tasks that only order others, and implied dependencies."""

import numpy as np
from jaxtyping import Bool, Int

from jaxsim.arrays import Ragged

_WIDEST_SPLICE = 16


def splice(
    deps: Ragged, depth: Int[np.ndarray, " tasks"], only_orders: Bool[np.ndarray, " tasks"]
) -> tuple[Bool[np.ndarray, " tasks"], Ragged]:
    """Which tasks stay, and for every task the staying ones that it waits for.

    A task that joins many to many stays: without it, the dependencies would multiply.
    """
    kept = [True] * deps.rows
    if not only_orders.any():
        return np.array(kept), deps
    waits_for, optional = deps.lists(), only_orders.tolist()
    followers = np.bincount(deps.values, minlength=deps.rows).tolist()
    for task in np.argsort(depth, kind="stable").tolist():
        own = waits_for[task]
        if not all(map(kept.__getitem__, own)):
            found = {far for near in own for far in ((near,) if kept[near] else waits_for[near])}
            own = waits_for[task] = sorted(found)
        if optional[task]:
            before, after = len(own), followers[task]
            kept[task] = before > _WIDEST_SPLICE or before * after > 2 * (before + after)
    return np.array(kept), Ragged.from_lists(waits_for)


def without_implied(deps: Ragged, lane: Int[np.ndarray, " tasks"]) -> Ragged:
    """Drop each dependency that the order of lanes implies. Tasks lie lane after lane.

    One is implied if the task, or one before it in its lane, already waits for the same task or
    for a later one of that lane.
    """
    task, dep = deps.row, deps.values
    between = lane[task] * len(lane) + lane[dep]
    order = np.lexsort((-dep, task, between))
    task, dep, between = task[order], dep[order], between[order]
    # Lifted by its pair of lanes, one running maximum serves all pairs.
    lifted = dep + np.cumsum(np.diff(between, prepend=-1) != 0) * len(lane)
    new = np.diff(np.maximum.accumulate(lifted), prepend=-1) > 0
    return Ragged.from_pairs(task[new], dep[new], deps.rows)
