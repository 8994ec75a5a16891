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
_FEWEST, _MOST = 5, 24  # times the stages
_OPS = 4096  # as many as are worth simulating, between those two


def simulated(microbatches: int, stages: int, chunks: int) -> int:
    """How many micro-batches to simulate. The rest are a multiple of the stages."""
    enough = stages * min(max(_OPS // (2 * chunks * stages**2), _FEWEST), _MOST)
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


def cuts(
    ops: Ops, source: Int[np.ndarray, " ops"], schedule: str, stages: int
) -> list[tuple[Bool[np.ndarray, " ops"], Int[np.ndarray, "2 stages"]]]:
    """For each pause: the ops before it, and the two ops of each stage that measure its length."""
    microbatches = int(ops.microbatch.max()) + 1
    first = _SETTLING * stages

    def on_each_stage(phase: int, microbatch: int) -> np.ndarray:
        return np.flatnonzero(
            (ops.phase == phase) & (ops.microbatch == microbatch) & (ops.block < stages)
        )

    def span(phase: int) -> np.ndarray:
        return np.array(
            [on_each_stage(phase, first + n) for n in (0, measured(microbatches, stages))]
        )

    # GPipe repeats twice, once in each direction.
    if schedule == "gpipe":
        forwards, backwards = on_each_stage(FORWARD, first)[-1], on_each_stage(BACKWARD, first)[0]
        return [
            (_ancestors(ops, source, forwards), span(FORWARD)),
            (_ancestors(ops, source, backwards), span(BACKWARD)),
        ]
    return [(_ancestors(ops, source, on_each_stage(BACKWARD, first)[0]), span(FORWARD))]
