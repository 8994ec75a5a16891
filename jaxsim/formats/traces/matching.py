"""Which calls of different ranks are one collective or one message."""

import collections
import itertools
from collections.abc import Iterator, Sequence

from jaxsim.errors import GraphError
from jaxsim.formats.traces.ranks import MESSAGES, Call, RankTrace, Side, named, shown

Meeting = list[Side]  # of a message: the send, then the receive, if each was traced
_UNEVEN = ("all_to_all", "gather", "scatter")  # their members may give different sizes


def _signature(call: Call) -> tuple[str, float]:
    return call.kind, 0.0 if call.kind in _UNEVEN else call.input_bytes


def _disagreement(calls: dict[int, list[Side]], sides: Sequence[Side | None]) -> GraphError:
    """Why the ranks' next calls, `sides`, are not one collective."""
    counts = {
        rank: collections.Counter(_signature(side.call) for side in own)
        for rank, own in calls.items()
    }
    present = [side for side in sides if side]
    first, group = present[0], shown(present[0].call.group)
    other = next((s for s in present if _signature(s.call) != _signature(first.call)), None)
    if other and counts[first.trace.rank] == counts[other.trace.rank]:
        return GraphError(
            "collective_order",
            [first.label, other.label],
            f"ranks call the collectives of group {group} in different orders: {first} meets {other}.",
            "call them in the same order on every rank.",
            other.trace.path,
        )
    if other and len({len(own) for own in calls.values()}) == 1:
        return GraphError(
            "unmatched_collective",
            [first.label, other.label],
            f"the ranks of group {group} disagree on a collective: {first} meets {other}.",
            "give every member the same kind and size.",
            other.trace.path,
        )

    def lacking(side: Side) -> list[int]:
        key = _signature(side.call)
        return [rank for rank in calls if counts[rank][key] < counts[side.trace.rank][key]]

    longest = max(calls.values(), key=len)
    stuck = next(side for side in (*present, *longest) if lacking(side))
    waiting = [side.label for side in present if _signature(side.call) == _signature(stuck.call)]
    return GraphError(
        "unmatched_collective",
        waiting or [stuck.label],
        f"{stuck} in group {group} is never joined by {named(lacking(stuck))}.",
        "call it on every member, or give traces of the same steps of one run.",
        stuck.trace.path,
    )


def _in_order(calls: dict[int, list[Side]]) -> Iterator[Meeting]:
    for sides in itertools.zip_longest(*calls.values()):
        if not all(sides) or len({_signature(side.call) for side in sides}) > 1:
            raise _disagreement(calls, sides)
        yield list(sides)


def _in_time(calls: dict[int, list[Side]]) -> list[Meeting]:
    """Calls alike that were all under way at one moment are one."""
    origin = min(own[0].trace.origin or 0 for own in calls.values() if own)

    def start(side: Side) -> float:
        return ((side.trace.origin or 0) - origin) * 1e-9 + (side.call.start or 0.0)

    meetings, under_way = list[Meeting](), dict[object, tuple[float, Meeting]]()
    for side in sorted(itertools.chain(*calls.values()), key=start):
        key, end = _signature(side.call), start(side) + (side.call.duration or 0.0)
        until, meeting = under_way.get(key, (-1.0, []))
        if start(side) >= until or any(other.trace is side.trace for other in meeting):
            meetings.append(meeting := [])
            until = end
        meeting.append(side)
        under_way[key] = min(until, end), meeting
    return meetings


def unmatched_message(side: Side, why: str = "") -> GraphError:
    sender, receiver = side.call.group
    absent = (
        f"to rank {receiver} has no receive"
        if side.call.kind == "send"
        else f"from rank {sender} has no send"
    )
    return GraphError(
        "unmatched_send",
        [side.label],
        f"{side} {absent}{why}.",
        "give each send one receive, with the same ranks and tag.",
        side.trace.path,
    )


def _messages(calls: dict[str, list[Side]], both_traced: bool) -> Iterator[Meeting]:
    for send, receive in itertools.zip_longest(calls["send"], calls["receive"]):
        if send and receive and send.call.input_bytes != receive.call.input_bytes:
            cause = f"{send} meets {receive}, of another size."
            labels, fix = [send.label, receive.label], "give both ends the same size."
            raise GraphError("unmatched_send", labels, cause, fix, receive.trace.path)
        if both_traced and not (send and receive):
            raise unmatched_message(send or receive)
        yield [side for side in (send, receive) if side]


def match(traces: Sequence[RankTrace], partial: bool, notes: list[str]) -> list[Meeting]:
    """A group's n-th call on one rank is its n-th on every other.

    In a `partial` trace, ranks may have recorded different calls, and time decides.
    """
    traced, meetings = {trace.rank for trace in traces}, list[Meeting]()
    by_group = collections.defaultdict[tuple[tuple[int, ...], str, bool], list[Side]](list)
    for trace in traces:
        for position, operation in enumerate(trace.operations):
            if call := operation.call:
                key = call.group, call.channel, call.kind in MESSAGES
                by_group[key].append(Side(trace, position, call))
    for (group, _, is_message), sides in by_group.items():
        if is_message:
            ends = {kind: [side for side in sides if side.call.kind == kind] for kind in MESSAGES}
            meetings += _messages(ends, traced.issuperset(group))
            continue
        calls = {rank: list[Side]() for rank in group if rank in traced}
        for side in sides:
            if side.trace.rank not in calls:
                cause = f"{side} is in group {shown(group)}, which that rank is not a member of."
                fix = "check the group's ranks."
                raise GraphError("unmatched_collective", [side.label], cause, fix, side.trace.path)
            calls[side.trace.rank].append(side)
        try:
            meetings += list(_in_order(calls))
        except GraphError:
            if not partial:
                raise
            meetings += (found := _in_time(calls))
            notes.append(
                "The ranks recorded different collectives and no groups, so calls were matched by "
                f"time; {sum(len(meeting) < len(calls) for meeting in found):,} of {len(found):,} "
                "are missing on some traced rank."
            )
    return meetings
