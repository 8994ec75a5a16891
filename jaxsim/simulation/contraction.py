"""Removing what the loop need not see: tasks that only order others, and implied dependencies."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from jaxsim.arrays import Ragged, distinct

_WIDEST_SPLICE = 16


def _joins_many(before: Any, after: Any) -> Any:
    return (before > _WIDEST_SPLICE) | (before * after > 2 * (before + after))


def splice(
    deps: Ragged, depth: Int[np.ndarray, " tasks"], only_orders: Bool[np.ndarray, " tasks"]
) -> tuple[Bool[np.ndarray, " tasks"], Ragged]:
    """Which tasks stay, and for every task the staying ones that it waits for.

    A task that joins many to many stays: without it, the dependencies would multiply.
    """
    if not only_orders.any():
        return ~only_orders, deps
    optional = np.flatnonzero(only_orders)
    followers = np.bincount(deps.values, minlength=deps.rows)
    # Most wait for nothing that could go, so need no turn in the loop below.
    chained = np.bincount(deps.row, only_orders[deps.values], deps.rows) > 0
    kept = ~only_orders | _joins_many(deps.lengths, followers)
    late = optional[chained[optional]]
    late = late[np.argsort(depth[late], kind="stable")]

    own = deps.select(late)
    behind = distinct(own.values[~kept[own.values] & ~chained[own.values]])
    gone = dict(zip(behind.tolist(), deps.select(behind).lists(), strict=True))
    resolved = own.lists()
    for index, (task, after) in enumerate(
        zip(late.tolist(), followers[late].tolist(), strict=True)
    ):
        found = resolved[index] = list(
            {far for near in resolved[index] for far in gone.get(near, (near,))}
        )
        kept[task] = stays = _joins_many(len(found), after)
        if not stays:
            gone[task] = found

    # Now each task that goes waits only for tasks that stay, so one substitution does for the rest.
    row = np.arange(deps.rows)
    row[late] = deps.rows + np.arange(len(late))
    extra = Ragged.from_lists(resolved)
    table = Ragged(
        np.r_[deps.start, deps.start[-1] + extra.start[1:]], np.r_[deps.values, extra.values]
    )
    direct, waiter = kept[deps.values], deps.row
    through = table.select(row[deps.values[~direct]])
    waiter = np.r_[waiter[direct], waiter[~direct][through.row]]
    return kept, Ragged.from_pairs(waiter, np.r_[deps.values[direct], through.values], deps.rows)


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
