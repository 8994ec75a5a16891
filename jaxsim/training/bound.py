"""A time that a step cannot beat: its longest evident path, with each transfer alone on its links."""

import numpy as np
from jaxtyping import Float

from jaxsim.training.columns import Columns
from jaxsim.training.costs import PASSES, StepCosts, Wire
from jaxsim.training.traffic import GATHERS, INLINE, REDUCES

Blocks = Float[np.ndarray, "jobs blocks"]


def lower_bound(
    c: Columns, costs: StepCosts, wire: dict[str, Wire], portion: dict[str, np.ndarray], stages: int
) -> Float[np.ndarray, " jobs"]:
    """For jobs that share a partition.

    A stage cannot start before the first micro-batch reaches it, must do all its work, and its last
    gradient must still travel back to stage 0 and be reduced there.
    """
    amounts, zero, overlap = costs.amounts, c.zero_stage[:, None], c.dp_overlap[:, None]
    count = c.microbatches[:, None]

    def seconds(name: str, of: str = "all") -> Blocks:
        return amounts[name] @ portion[of].T

    def moving(kind: str, name: str, of: str = "all") -> Blocks:
        calls = costs.calls.get(name, 1.0) * (amounts[name] > 0)
        return (amounts[name] * wire[kind].pace + calls * wire[kind].latency) @ portion[of].T

    def collective(kinds: tuple[str, ...], of: str) -> Blocks:
        return np.sum([moving(kind, kind, of) for kind in kinds], axis=0)

    def per_stage(blocks: Blocks) -> Blocks:
        return blocks.reshape(len(blocks), -1, stages).sum(axis=1)

    gather, reduce = collective(GATHERS, "all"), collective(REDUCES, "all")
    op = []
    for phase in PASSES:
        beside = [
            seconds(f"{kind}_{phase}_lead") + moving(kind, f"{kind}_{phase}_hidden")
            for kind in INLINE
        ]
        prefetch = collective(GATHERS, "rest") * (overlap & (zero == 3))
        exposed = sum(moving(kind, f"{kind}_{phase}_exposed") for kind in INLINE)
        op.append(np.max([seconds(phase), prefetch, *beside], axis=0) + exposed)
    weights = seconds("weights")
    gathers, reductions = np.where(zero == 3, 2 * count, 1), np.where(zero >= 2, count, 1)
    # Traffic that is not overlapped holds the stream up. One gather may precede the first input,
    # one reduction follow the last op, and an op's gather run during the reduction before it.
    stalls = np.maximum(
        (zero == 3) * (gathers * per_stage(gather) - gather[:, :stages]),
        (zero >= 2) * (reductions * per_stage(reduce) - reduce[:, :stages]),
    )
    busy = count * per_stage(op[0] + op[1] + weights) + stalls * ~overlap

    def before(duration: Blocks, kind: str) -> Blocks:
        hop = (duration + moving(kind, "send", "one"))[:, :stages]
        return hop.cumsum(axis=1) - hop

    first_gather = np.where(zero == 3, gather[:, :1], per_stage(gather)[:, :1])
    begins = np.where(overlap, collective(GATHERS, "edge")[:, :1], first_gather) + before(
        op[0], "forward"
    )
    last_reduce = np.where(zero >= 2, reduce[:, :stages], per_stage(reduce))
    last_reduce = np.where(overlap, collective(REDUCES, "edge")[:, :stages], last_reduce)
    # Under ZB-H1, stage s still has s + 1 weight gradients to do after its last backward pass.
    put_off = np.minimum(np.arange(stages) + 1, count) * (
        weights[:, :stages]
        + reduce[:, :stages] * ((zero >= 2) & ~overlap & c.split_backward[:, None])
    )
    drained = before(op[1], "backward") + weights[:, :1] + last_reduce[:, :1] - put_off
    paths = [
        begins + busy + np.maximum(drained, last_reduce),
        gathers * per_stage(gather),
        begins + reductions * per_stage(reduce),
    ]
    closing = seconds("overhead", "one")[:, 0] + seconds("optimizer", "stage").max(axis=1)
    return np.max(paths, axis=(0, 2)) + closing
