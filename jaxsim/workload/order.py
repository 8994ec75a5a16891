"""Chains of dependencies: how deep and how long they are, or the cycle that leaves no order."""

import numpy as np
from jaxtyping import Float, Int

from jaxsim.arrays import Ragged


def depths(deps: Ragged) -> Int[np.ndarray, " tasks"]:
    """The longest chain of dependencies before each task; -1 on or behind a cycle."""
    start, followers = (column.tolist() for column in deps.transposed(deps.rows))
    waiting = deps.lengths.tolist()
    depth = [0 if count == 0 else -1 for count in waiting]
    ready = [task for task, count in enumerate(waiting) if count == 0]
    for task in ready:  # breadth first, so a task's last dependency is its deepest
        for follower in followers[start[task] : start[task + 1]]:
            waiting[follower] -= 1
            if waiting[follower] == 0:
                depth[follower] = depth[task] + 1
                ready.append(follower)
    return np.array(depth, np.int64)


def finishes(
    deps: Ragged, delay: Float[np.ndarray, " tasks"], order: Int[np.ndarray, " tasks"]
) -> Float[np.ndarray, " tasks"]:
    """The most compute on any chain that ends with each task. `order` has dependencies first."""
    lists, seconds, finish = deps.lists(), delay.tolist(), [0.0] * len(delay)
    for task in order.tolist():
        finish[task] = max(map(finish.__getitem__, lists[task]), default=0.0) + seconds[task]
    return np.array(finish)


def find_cycle(deps: Ragged, depth: Int[np.ndarray, " tasks"]) -> list[int]:
    """Tasks that each wait for the next, and the last for the first."""
    task, seen = int(np.argmin(depth)), dict[int, int]()
    while task not in seen:
        seen[task] = len(seen)
        waits_for = deps.values[deps.start[task] : deps.start[task + 1]]
        task = int(waits_for[np.argmin(depth[waits_for])])
    return list(seen)[seen[task] :]
