"""A workload as timers and plain transfers alone, for a format that has nothing else."""

import numpy as np

from jaxsim.arrays import Ragged, offsets, spans
from jaxsim.errors import JaxsimError
from jaxsim.units import format_bytes
from jaxsim.workload.graph import NO_TRAFFIC, Patterns, Workload

MAX_RECORDS = 5_000_000  # about as many as a file can have that is still read
MOST_STEPPED = 1_000_000  # records, past which a collective's steps are joined into one


def _expanded(
    workload: Workload, edges: np.ndarray, rounds: np.ndarray, gate: np.ndarray
) -> Workload:
    """A task becomes a timer if it needs one, then rounds of transfers. A timer ends each round."""
    patterns, width = workload.patterns, edges + (edges > 1)
    first = offsets(gate + rounds * width)
    task, piece = spans(first[:-1], first[1:])
    position = piece - (first[:-1] + gate)[task]  # -1 for the opening timer
    turn, column = np.divmod(position, np.maximum(width, 1)[task])
    sends = np.flatnonzero((position >= 0) & (column < edges[task]))
    edge = patterns.start[workload.pattern[task[sends]]] + column[sends]

    begins = sends - column[sends]  # the first transfer of each one's round
    follows, joined = begins > first[task[sends]], edges[task[sends]] > 1
    waiters = first[workload.deps.row], sends[follows], (begins + edges[task[sends]])[joined]
    awaited = first[workload.deps.values + 1] - 1, begins[follows] - 1, sends[joined]

    ids, last = np.zeros(len(task), np.int64), first[1:] - 1
    added = np.setdiff1d(piece, last, assume_unique=True)
    ids[last], ids[added] = workload.ids, workload.ids.max() + 1 + np.arange(len(added))
    size, host, pattern = np.zeros(len(task)), workload.host[task], np.full(len(task), NO_TRAFFIC)
    size[sends] = workload.size[task[sends]] * patterns.share[edge] / rounds[task[sends]]
    host[sends], pattern[sends] = patterns.src[edge], edge
    names = np.array(workload.names, object)[task]
    stepped = sends[rounds[task[sends]] > 1]
    names[stepped] += np.array([f", step {each}" for each in turn[stepped].tolist()], object)
    return Workload(
        ids=ids,
        names=tuple(names),
        delay=np.where(position < 0, workload.delay[task], 0.0),
        size=size,
        host=host,
        pattern=pattern,
        deps=Ragged.from_pairs(np.concatenate(waiters), np.concatenate(awaited), len(task)),
        patterns=Patterns.of_pairs(patterns.src, patterns.dst),
        host_ids=workload.host_ids,
        name=workload.name,
        hosts_are_nodes=workload.hosts_are_nodes,
    )


def point_to_point(workload: Workload) -> tuple[Workload, list[str]]:
    """The workload, in which a task's id belongs to its last piece; and what that changes."""
    patterns = workload.patterns
    edges, steps = (
        np.r_[each, 0][workload.pattern] for each in (np.diff(patterns.start), patterns.steps)
    )
    edges = np.where((edges > 1) & (workload.size == 0), 0, edges)
    gate, width = (edges != 1) | (workload.delay > 0), edges + (edges > 1)
    rounds = np.where(edges > 0, np.ceil(steps).clip(1, 1 << 30), 0).astype(np.int64)
    stepped, collectives = int((gate + rounds * width).sum()), (edges > 1) | (rounds > 1)
    if not collectives.any():
        return _expanded(workload, edges, rounds, gate), []

    if stepped <= MOST_STEPPED or rounds.max() == 1:
        steps_said = "step after step"
        difference = "With the network to itself, each takes about as long as before."
    else:
        steps_said = (
            f"with all steps as one, since step after step they would be {stepped:,} records"
        )
        difference = (
            f"Each waits out its route's latency once, where it did up to {rounds.max():,} times."
        )
        rounds = rounds.clip(max=1)
    if (records := int((gate + rounds * width).sum())) > MAX_RECORDS:
        raise JaxsimError(
            f"as transfers, the collectives make {records:,} records; the limit is {MAX_RECORDS:,}.",
            "export to chakra, which keeps collectives whole, or make the workload smaller.",
        )
    expanded = _expanded(workload, edges, rounds, gate)
    pieces = np.repeat(collectives, gate + rounds * width) & (expanded.pattern != NO_TRAFFIC)
    return expanded, [
        f"A flow DAG has no collectives, so {collectives.sum():,} became {pieces.sum():,} transfers of "
        f"{format_bytes(expanded.size[pieces].sum())} in all, {steps_said}. {difference} Beside other "
        "traffic the time can differ either way: each transfer now takes its own share of a link."
    ]
