"""Long pipelines: simulate enough micro-batches to see the period, and stand in for the rest.

A first run measures how long each stage takes per micro-batch in its steady state. A second run
of the same graph pauses each stage, at one consistent moment, for the micro-batches that were left
out. Each stage has a pause of its own, because the one that limits a long run need not be the one
that limits a short run.
"""

import numpy as np
from jaxtyping import Bool, Int

from jaxsim.training.schedules import BACKWARD, FORWARD, Ops

_SETTLING = 2  # times the stages: micro-batches before the steady state
_FEWEST = 5  # times the stages
_MOST = 256  # micro-batches
_OPS = 4096  # as many as are worth simulating, between those two


def simulated(microbatches: int, stages: int, chunks: int) -> int:
    """How many micro-batches to simulate. The rest are a multiple of the stages."""
    enough = stages * max(min(_OPS // (2 * chunks * stages), _MOST) // stages, _FEWEST)
    return min(microbatches, enough + microbatches % stages)


def measured(microbatches: int, stages: int) -> int:
    """Over how many of the simulated micro-batches the period is measured."""
    return (microbatches // stages - _SETTLING - 1) * stages


def _ancestors(ops: Ops, source: Int[np.ndarray, " ops"], op: int) -> Bool[np.ndarray, " ops"]:
    """An op and all that come before it: on each stage, a prefix."""
    stages = ops.stage[-1] + 1
    last, index = np.full(stages, -1), np.arange(len(source))
    last[ops.stage[op]] = op
    while True:
        before = index <= last[ops.stage]
        needed = source[before & (source >= 0)]
        if before[needed].all():
            return before
        np.maximum.at(last, ops.stage[needed], needed)


def _on_each_stage(
    ops: Ops, phase: int, microbatch: int, stages: int
) -> Int[np.ndarray, " stages"]:
    return np.flatnonzero(
        (ops.phase == phase) & (ops.microbatch == microbatch) & (ops.block < stages)
    )


def span(ops: Ops, phase: int, stages: int) -> Int[np.ndarray, "2 stages"]:
    """The two ops of each stage between which its period is measured."""
    first, length = _SETTLING * stages, measured(int(ops.microbatch.max()) + 1, stages)
    return np.array(
        [_on_each_stage(ops, phase, batch, stages) for batch in (first, first + length)]
    )


def cuts(
    ops: Ops, source: Int[np.ndarray, " ops"], schedule: str, stages: int
) -> list[tuple[Bool[np.ndarray, " ops"], Int[np.ndarray, "2 stages"]]]:
    """For each pause: the ops before it, and the span that measures its length."""
    forwards, backwards = span(ops, FORWARD, stages), span(ops, BACKWARD, stages)
    before_backward = _ancestors(ops, source, backwards[0, 0])
    if schedule == "gpipe":  # which repeats twice, once in each direction
        return [(_ancestors(ops, source, forwards[0, -1]), forwards), (before_backward, backwards)]
    return [(before_backward, forwards)]
