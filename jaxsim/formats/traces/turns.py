"""An order for tasks that share a stream, where a trace records none.

As in ASTRA-sim, a free stream takes the first of its ready tasks. The order must be fixed before
the run, so it is the one that estimated durations give.
"""

import collections
import heapq
from collections.abc import Hashable, Iterator, Sequence

from jaxsim.arrays import Ragged


def turns(
    deps: Ragged, seconds: Sequence[float], stream: dict[int, Hashable]
) -> Iterator[tuple[int, int]]:
    """Pairs of a task and the one before it on its stream. They never close a cycle."""
    followers, waiting = deps.transposed(deps.rows).lists(), deps.lengths.tolist()
    queues = collections.defaultdict[Hashable, list[int]](list)
    running, last, busy = list[tuple[float, int]](), dict[Hashable, int](), set[Hashable]()
    changed, now = dict[Hashable, None](), 0.0

    def release(task: int) -> None:
        if task in stream:
            heapq.heappush(queues[stream[task]], task)
            changed[stream[task]] = None
        else:
            heapq.heappush(running, (now + seconds[task], task))

    for task in range(deps.rows):
        if not waiting[task]:
            release(task)
    while running or changed:
        if not running or running[0][0] > now:
            for key in changed:
                if key not in busy and queues[key]:
                    task = heapq.heappop(queues[key])
                    if key in last:
                        yield task, last[key]
                    last[key] = task
                    busy.add(key)
                    heapq.heappush(running, (now + seconds[task], task))
            changed.clear()
        if running:
            now, task = heapq.heappop(running)
            if task in stream:
                busy.remove(stream[task])
                changed[stream[task]] = None
            for follower in followers[task]:
                waiting[follower] -= 1
                if not waiting[follower]:
                    release(follower)
