"""The fastest layouts that fit: enumerate, drop, bound, and simulate in the order of the bound."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxsim.arrays import classes, mix, offsets
from jaxsim.searching.space import Space, enumerate_space
from jaxsim.specs.job import Job, check_sizes
from jaxsim.specs.layout import SCHEDULES
from jaxsim.specs.profile import Profile
from jaxsim.training.api import ClusterLike, ModelLike, ProfileLike, resolve
from jaxsim.training.bound import lower_bound
from jaxsim.training.columns import Columns
from jaxsim.training.costs import step_costs, wires
from jaxsim.training.memory import memory, usable_bytes
from jaxsim.training.prediction import Prediction
from jaxsim.training.runner import batch_width
from jaxsim.training.step import portions
from jaxsim.training.timing import alone_of, times_of
from jaxsim.training.traffic import Alone
from jaxsim.units import count

Progress = Callable[[int, int], None]
_ROUNDING = 1e-9
_BATCH = 16  # layouts simulated between two looks at the bound


@dataclasses.dataclass(frozen=True)
class Search:
    best: list[Prediction]  # the fastest first; empty if nothing fits
    candidates: int
    feasible: int  # those that fit in memory
    simulated: int
    closest: Prediction | None = None  # if nothing fits, what needs the least memory


def _by_pipeline(
    space: Space, candidates: np.ndarray, *more: np.ndarray
) -> Iterator[tuple[np.ndarray, int, dict]]:
    """Groups of candidates that share a partition, with its stages and portions."""
    model = space.placements[0].model
    stages = np.array([job.layout.pp for job in space.placements])[space.placement]
    group = classes(mix(stages, space.setting("vpp"), *more)[candidates])[1]
    for members in np.split(
        candidates[np.argsort(group, kind="stable")], offsets(np.bincount(group))[1:-1]
    ):
        pp, vpp = int(stages[members[0]]), int(space.setting("vpp")[members[0]])
        yield members, pp, portions(model.layers, model.dense_layers, pp, vpp)


def peak_memories(space: Space) -> np.ndarray:
    placed, peak, schedule = (
        Columns.of(space.placements),
        np.zeros(len(space.placement)),
        space.setting("schedule"),
    )
    for members, stages, portion in _by_pipeline(space, np.arange(len(peak)), schedule):
        peak[members] = memory(
            space.columns(placed, members), portion["all"], stages, SCHEDULES[schedule[members[0]]]
        ).peak
    return peak


def bounds(space: Space, candidates: np.ndarray, profile: Profile) -> np.ndarray:
    placed, bound = Columns.of(space.placements), np.zeros(len(space.placement))
    used = np.unique(space.placement[candidates])
    each = alone_of([space.placements[index] for index in used])
    for members, stages, portion in _by_pipeline(space, candidates):
        c = space.columns(placed, members)
        alone = Alone(*(column[np.searchsorted(used, space.placement[members])] for column in each))
        bound[members] = lower_bound(
            c, step_costs(np, profile, c, alone), wires(np, profile, alone), portion, stages
        )
    return bound[candidates]


def fastest(
    space: Space,
    feasible: np.ndarray,
    profile: Profile,
    top: int,
    exhaustive: bool = False,
    progress: Progress | None = None,
) -> tuple[list[tuple[float, Job]], int]:
    """The `top` fastest of the feasible candidates, and how many had to be simulated."""
    bound = bounds(space, feasible, profile)
    order = np.argsort(bound, kind="stable")
    queue, bound = feasible[order], bound[order]
    best, done, open_until = list[tuple[float, int]](), 0, len(queue)
    while done < open_until:
        batch = queue[done : min(done + max(_BATCH, batch_width()), open_until)].tolist()
        times = times_of([space.job(candidate) for candidate in batch], profile)
        best, done = sorted([*best, *zip(times, batch, strict=True)])[:top], done + len(batch)
        if len(best) == top and not exhaustive:
            open_until = max(
                done, int(np.searchsorted(bound, best[-1][0] * (1 + _ROUNDING), "right"))
            )
        if progress:
            progress(done + len(queue) - open_until, len(queue))
    return [(seconds, space.job(candidate)) for seconds, candidate in best], done


def search(
    model: ModelLike,
    cluster: ClusterLike,
    *,
    gpus: int,
    global_batch: int,
    seq_len: int,
    top: int = 10,
    exhaustive: bool = False,
    profile: ProfileLike = None,
    progress: Progress | None = None,
    **pins: Any,
) -> Search:
    """The `top` fastest layouts that fit. `pins` fix fields of `Layout`, such as `tp=8`.

    The result is that of simulating every layout, which `exhaustive` really does. `progress` is
    called with how many of the feasible layouts are settled, and how many there are.
    """
    model, cluster, profile = resolve(model, cluster, profile)
    top = count(top, "top")
    space = enumerate_space(model, cluster, **check_sizes(gpus, global_batch, seq_len), pins=pins)
    peak = peak_memories(space)
    feasible = np.flatnonzero(peak <= usable_bytes(cluster.gpu))
    if not len(feasible):
        job = space.job(int(peak.argmin()))
        return Search([], len(peak), 0, 0, Prediction(job, times_of([job], profile)[0], profile))
    best, simulated = fastest(space, feasible, profile, top, exhaustive, progress)
    return Search(
        [Prediction(job, seconds, profile) for seconds, job in best],
        len(peak),
        len(feasible),
        simulated,
    )
