"""Covering a graph with few chains. Lanes change the cost of a run, never its answer."""

import numpy as np
from jaxtyping import Int

from jaxsim.arrays import Ragged


def _free_ancestor(task: int, unexplored: list[list[int]], is_tail: list[bool]) -> int | None:
    """An ancestor that ends a lane. Searches never repeat work, so all take near-linear time."""
    path = [task]
    while True:
        rest = unexplored[path[-1]]
        if not rest:
            # No lane will ever end behind this task again.
            path.pop()
            if not path:
                return None
            unexplored[path[-1]].pop()
        elif is_tail[rest[-1]]:
            for passed in path[:-2]:
                unexplored[passed].append(path[-1])  # a short cut for the next search
            return rest[-1]
        else:
            path.append(rest[-1])


def cover(
    deps: Ragged, depth: Int[np.ndarray, " tasks"], route: Int[np.ndarray, " tasks"]
) -> Int[np.ndarray, " tasks"]:
    """Each task's lane. In order of depth, a lane's tasks are each an ancestor of the next."""
    unexplored, routes = deps.lists(), route.tolist()
    followers = np.bincount(deps.values, minlength=deps.rows).tolist()
    lane, is_tail, last_route = [0] * deps.rows, [False] * deps.rows, list[int]()
    for task in np.argsort(depth, kind="stable").tolist():
        tail, best, own = None, None, routes[task]
        for dep in unexplored[task]:
            followers[dep] -= 1
            if is_tail[dep]:
                # A lane that keeps to one route lets clocks run furthest ahead. Failing that,
                # take the lane that the fewest other tasks could continue.
                rank = last_route[lane[dep]] != own, followers[dep]
                if best is None or rank < best:
                    tail, best = dep, rank
        if tail is None:
            tail = _free_ancestor(task, unexplored, is_tail)
        if tail is None:
            lane[task] = len(last_route)
            last_route.append(0)
        else:
            lane[task], is_tail[tail] = lane[tail], False
        is_tail[task] = True
        if own:
            last_route[lane[task]] = own
    return np.array(lane, np.int64)
