"""Pipeline schedules as data: for each stage, what it works on and in which order."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

FORWARD, BACKWARD, WEIGHTS = range(3)  # with WEIGHTS in a schedule, BACKWARD is the input gradient


class Step(NamedTuple):
    phase: int
    microbatch: int
    chunk: int = 0


def _alternating(forwards: list[Step], backwards: list[Step], warm_up: int) -> list[Step]:
    steady = [step for pair in zip(forwards[warm_up:], backwards, strict=False) for step in pair]
    return forwards[:warm_up] + steady + backwards[len(steady) // 2 :]


def gpipe(stage: int, stages: int, microbatches: int, chunks: int) -> list[Step]:
    return [Step(phase, batch) for phase in (FORWARD, BACKWARD) for batch in range(microbatches)]


def one_f_one_b(stage: int, stages: int, microbatches: int, chunks: int) -> list[Step]:
    steps = gpipe(stage, stages, microbatches, chunks)
    return _alternating(steps[:microbatches], steps[microbatches:], stages - stage - 1)


def interleaved(stage: int, stages: int, microbatches: int, chunks: int) -> list[Step]:
    """Narayanan et al. 2021: each group of `stages` micro-batches goes through chunk after chunk."""
    order = [
        (batch, chunk)
        for group in range(0, microbatches, stages)
        for chunk in range(chunks)
        for batch in range(group, group + stages)
    ]
    forwards = [Step(FORWARD, batch, chunk) for batch, chunk in order]
    backwards = [Step(BACKWARD, batch, chunks - 1 - chunk) for batch, chunk in order]
    return _alternating(forwards, backwards, 2 * (stages - stage - 1) + (chunks - 1) * stages)


def zero_bubble(stage: int, stages: int, microbatches: int, chunks: int) -> list[Step]:
    """ZB-H1 of Qi et al. 2024: stage s puts off s weight gradients, to fill the wait at the end."""
    steps = []
    for step in one_f_one_b(stage, stages, microbatches, chunks):
        steps.append(step)
        if step.phase == BACKWARD and step.microbatch >= stage:
            steps.append(Step(WEIGHTS, step.microbatch - stage))
    return steps + [
        Step(WEIGHTS, batch) for batch in range(max(0, microbatches - stage), microbatches)
    ]


_SCHEDULES: dict[str, Callable[[int, int, int, int], list[Step]]] = {
    "none": one_f_one_b,
    "gpipe": gpipe,
    "1f1b": one_f_one_b,
    "interleaved": interleaved,
    "zb-h1": zero_bubble,
}


class Ops(NamedTuple):
    """The steps of all stages, stage after stage. Block `chunk * stages + stage` is a model chunk."""

    stage: Int[np.ndarray, " ops"]
    phase: Int[np.ndarray, " ops"]
    microbatch: Int[np.ndarray, " ops"]
    block: Int[np.ndarray, " ops"]


@functools.lru_cache(64)
def ops_of(schedule: str, stages: int, microbatches: int, chunks: int) -> Ops:
    each = [_SCHEDULES[schedule](stage, stages, microbatches, chunks) for stage in range(stages)]
    phase, microbatch, chunk = map(
        np.array, zip(*(step for steps in each for step in steps), strict=True)
    )
    stage = np.repeat(np.arange(stages), len(each[0]))
    return Ops(stage, phase, microbatch, chunk * stages + stage)


@functools.lru_cache(4096)
def in_flight(
    schedule: str, stage: int, stages: int, microbatches: int, chunks: int
) -> Int[np.ndarray, "moments chunks"]:
    """How many micro-batches of each chunk a stage holds, at the moments when it holds the most."""
    if schedule == "gpipe":
        return np.array([[microbatches]])
    # The other schedules repeat once they have filled the pipeline.
    steps = _SCHEDULES[schedule](
        stage, stages, min(microbatches, (3 if chunks > 1 else 1) * stages), chunks
    )
    phase, _, chunk = map(np.array, zip(*steps, strict=True))
    change = np.zeros((len(steps), chunks), np.int64)
    change[np.arange(len(steps)), chunk] = (phase == FORWARD).astype(int) - (phase == phase.max())
    held = change.cumsum(axis=0)
    fullest = held[held.sum(axis=1) == held.sum(axis=1).max()]
    return np.array(sorted(set(map(tuple, fullest.tolist()))))
