"""The depth of each task in a graph, or the cycle that leaves it none."""

import numpy as np
from jaxtyping import Int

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


def find_cycle(deps: Ragged, depth: Int[np.ndarray, " tasks"]) -> list[int]:
    """Tasks that each wait for the next, and the last for the first."""
    task, seen = int(np.argmin(depth)), dict[int, int]()
    while task not in seen:
        seen[task] = len(seen)
        waits_for = deps.values[deps.start[task] : deps.start[task + 1]]
        task = int(waits_for[np.argmin(depth[waits_for])])
    return list(seen)[seen[task] :]
