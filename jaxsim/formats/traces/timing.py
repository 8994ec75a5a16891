"""Measured times: the ranks' clocks against each other, and waiting apart from transfer."""

import collections
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from jaxsim.formats.traces.matching import Meeting
from jaxsim.formats.traces.ranks import MESSAGES, RankTrace, Side, named


class Split(NamedTuple):
    transfer: float | None = None
    waiting: float | None = None
    repeated: bool = False


def interval(side: Side, offsets: dict[int, float]) -> tuple[float, float]:
    start = offsets[side.trace.rank] + (side.call.start or 0.0)
    return start, start + (side.call.duration or 0.0)


def clock_offsets(
    traces: Sequence[RankTrace], meetings: Sequence[Meeting], notes: list[str]
) -> dict[int, float]:
    """When each rank's clock reads 0, after the earliest.

    No member leaves a collective before the last has entered it. Where the clocks say otherwise
    they are wrong, and are set so that the members leave together.
    """
    first = min(trace.origin or 0 for trace in traces)
    offsets = {trace.rank: ((trace.origin or 0) - first) * 1e-9 for trace in traces}
    pairs, moved = collections.defaultdict[int, list[tuple[Side, Side]]](list), []
    for lowest, *others in meetings:
        if lowest.call.kind not in MESSAGES and lowest.call.start is not None:
            for side in others:
                pairs[side.trace.rank].append((lowest, side))
    for rank in sorted(pairs):
        spans = [(interval(a, offsets), interval(b, offsets)) for a, b in pairs[rank]]
        if 2 * sum(a[1] < b[0] or b[1] < a[0] for a, b in spans) > len(spans):
            offsets[rank] += statistics.median(a[1] - b[1] for a, b in spans)
            moved.append(rank)
    if moved:
        notes.append(f"The clock of {named(moved)} was set by the ends of the collectives.")
    earliest = min(offsets.values())
    return {rank: offset - earliest for rank, offset in offsets.items()}


def is_complete(meeting: Meeting) -> bool:
    return len(meeting) == len(meeting[0].call.group)


def _like(meeting: Meeting) -> object:
    call = meeting[0].call
    who = frozenset(call.group) if call.kind in MESSAGES else (call.kind, call.group)
    return who, max(side.call.input_bytes for side in meeting)


def split_durations(meetings: Sequence[Meeting]) -> list[Split]:
    """The last member to arrive waits for nobody, so the shortest duration is the transfer.

    If that member may be an absent one, the shortest among all calls of the same kind, size and
    group stands in.
    """
    durations = [
        [side.call.duration for side in meeting if side.call.duration] for meeting in meetings
    ]
    fastest = dict[object, tuple[float, int]]()
    for index, (meeting, own) in enumerate(zip(meetings, durations, strict=True)):
        key, shortest = _like(meeting), (min(own, default=math.inf), index)
        fastest[key] = min(fastest.get(key, shortest), shortest)
    splits = [Split()] * len(meetings)
    for index, (meeting, own) in enumerate(zip(meetings, durations, strict=True)):
        if own:
            transfer, source = (
                (min(own), index) if is_complete(meeting) else fastest[_like(meeting)]
            )
            waiting = statistics.fmean(duration - transfer for duration in own)
            splits[index] = Split(transfer, waiting, source != index)
    return splits
