"""A replay beside the trace that it was made from."""

import collections
import math
from typing import NamedTuple

import numpy as np

from jaxsim.simulation.result import Result
from jaxsim.workload.trace import Trace, TracedCall


class CallTotal(NamedTuple):
    """All calls of one kind in one group. Times are sums, in seconds."""

    kind: str
    group: tuple[int, ...]
    calls: int
    input_bytes: float
    replayed: float
    transfer: float | None  # as measured
    waiting: float | None


class StepTime(NamedTuple):
    name: str
    measured: float
    replayed: float


def _sum(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return math.fsum(known) if known else None


def call_totals(trace: Trace, result: Result) -> list[CallTotal]:
    """The slowest first."""
    start, finish = np.asarray(result.start).tolist(), np.asarray(result.finish).tolist()
    alike = collections.defaultdict[tuple[str, tuple[int, ...]], list[TracedCall]](list)
    for call in trace.calls:
        alike[call.kind, call.group].append(call)
    totals = [
        CallTotal(
            kind,
            group,
            len(calls),
            math.fsum(call.input_bytes for call in calls),
            math.fsum(finish[call.tasks[-1]] - start[call.tasks[0]] for call in calls),
            _sum([call.transfer for call in calls]),
            _sum([call.waiting for call in calls]),
        )
        for (kind, group), calls in alike.items()
    ]
    return sorted(totals, key=lambda total: -total.replayed)


def step_times(trace: Trace, result: Result) -> list[StepTime]:
    finish = np.asarray(result.finish)
    return [
        StepTime(name, measured, float(finish[list(end)].max() - finish[list(begin)].max()))
        for name, measured, begin, end in trace.steps
    ]
