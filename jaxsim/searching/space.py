"""Every layout that a job can have, as columns."""

import dataclasses
import itertools
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from jaxsim.errors import JaxsimError, one_of
from jaxsim.specs.fields import divisors, from_table
from jaxsim.specs.hardware import Cluster
from jaxsim.specs.job import MAX_CHUNKS, MAX_STAGES, Job
from jaxsim.specs.layout import RECOMPUTE, SCHEDULES, Layout, choice
from jaxsim.specs.model import Model
from jaxsim.training.columns import Columns

MOST_MICRO_BATCH = 64
FEWEST_TOKENS = 1024  # of a sequence on one context-parallel rank
_VARIED = "vpp", "schedule", "micro_batch", "recompute", "zero_stage", "tp_overlap", "dp_overlap"


class Space(NamedTuple):
    """A candidate is a placement of ranks and a row of the settings that do not move them."""

    placements: list[Job]
    placement: Int[np.ndarray, " candidates"]
    settings: Int[np.ndarray, "candidates 7"]  # in the order of _VARIED; names are indices

    def setting(self, name: str) -> Int[np.ndarray, " candidates"]:
        return self.settings[:, _VARIED.index(name)]

    def is_scheduled(self, schedule: str) -> np.ndarray:
        return self.setting("schedule") == SCHEDULES.index(schedule)

    def job(self, candidate: int) -> Job:
        job = self.placements[self.placement[candidate]]
        own: dict[str, Any] = dict(zip(_VARIED, self.settings[candidate].tolist(), strict=True))
        own |= {"schedule": SCHEDULES[own["schedule"]], "recompute": RECOMPUTE[own["recompute"]]}
        return dataclasses.replace(job, layout=dataclasses.replace(job.layout, **own))

    def columns(self, placed: Columns, candidates: np.ndarray) -> Columns:
        """`placed` are the columns of the placements."""
        c = placed.select(self.placement[candidates])
        _, schedule, micro_batch, recompute, zero_stage, tp_overlap, dp_overlap = self.settings[
            candidates
        ].T
        return dataclasses.replace(
            c,
            microbatches=c.microbatches * c.micro_batch // micro_batch,
            micro_batch=micro_batch,
            recompute=recompute,
            zero_stage=zero_stage,
            tp_overlap=tp_overlap > 0,
            dp_overlap=dp_overlap > 0,
            split_backward=schedule == SCHEDULES.index("zb-h1"),
        )


def _options(pins: dict[str, Any], name: str, free: Any) -> list[Any]:
    return [pins[name]] if name in pins else list(free)


def _pipelines(job: Job, pins: dict[str, Any]) -> list[tuple[int, int]]:
    """(vpp, schedule): chunks that come out even, with or without the two ends, and 2 and 4."""
    layers, stages, pinned = job.model.layers, job.layout.pp, job.layout.schedule
    if stages == 1 or job.layout.vpp > 1:
        return [(job.layout.vpp, SCHEDULES.index(pinned))]
    most = 1 if "vpp" in pins else min(layers + 2, MAX_CHUNKS) // stages
    even = [
        v for v in range(2, most + 1) if v in (2, 4) or layers % (v * stages) in (0, v * stages - 2)
    ]
    found = [(1, "1f1b"), (1, "zb-h1"), *((v, "interleaved") for v in even)]
    if "schedule" in pins:
        wanted = (
            choice(pins["schedule"], SCHEDULES, "schedule") == "interleaved" and "vpp" not in pins
        )
        found = found[2:] if wanted else [(1, pinned)]
    return [(chunks, SCHEDULES.index(name)) for chunks, name in found]


def _settings(job: Job, pins: dict[str, Any]) -> np.ndarray:
    layout, per_replica = job.layout, job.global_batch // job.dp
    micro_batches = _options(
        pins, "micro_batch", (n for n in divisors(per_replica) if n <= MOST_MICRO_BATCH)
    )
    passes = [
        (chunks, schedule, size)
        for (chunks, schedule), size in itertools.product(_pipelines(job, pins), micro_batches)
        if chunks == 1 or per_replica // size % layout.pp == 0
    ]
    replicated = job.replicas > 1 or (job.model.experts and job.expert_replicas > 1)
    flags = itertools.product(
        [RECOMPUTE.index(layout.recompute)] if "recompute" in pins else range(len(RECOMPUTE)),
        [1, 2, 3]
        if "zero_stage" not in pins and layout.zero_stage and replicated
        else [layout.zero_stage],
        [False, True]
        if "tp_overlap" not in pins and layout.sequence_parallel
        else [layout.tp_overlap],
        [True, False] if "dp_overlap" not in pins and replicated else [layout.dp_overlap],
    )
    left, right = np.array(passes, int).reshape(-1, 3), np.array(list(flags), int)
    return np.c_[np.repeat(left, len(right), axis=0), np.tile(right, (len(left), 1))]


def enumerate_space(
    model: Model, cluster: Cluster, gpus: int, global_batch: int, seq_len: int, pins: dict[str, Any]
) -> Space:
    names = [field.name for field in dataclasses.fields(Layout)]
    pins = {one_of(name, names, "setting"): value for name, value in pins.items()}
    from_table(Layout, {"pp": 2} | pins)  # a pin that is wrong in itself is reported as such
    degrees = divisors(gpus)
    placements, settings, refusals = [], [], list[JaxsimError]()
    for tp, cp, pp in itertools.product(
        _options(
            pins,
            "tp",
            (n for n in degrees if model.kv_heads % n == 0 and n <= max(cluster.gpus_per_node, 8)),
        ),
        _options(pins, "cp", (n for n in degrees if n == 1 or seq_len >= n * FEWEST_TOKENS)),
        _options(pins, "pp", (n for n in degrees if n <= min(model.layers + 2, MAX_STAGES))),
    ):
        if gpus % (tp * cp * pp) and (refusals or placements):
            continue
        for ep, sequence_parallel, zero_stage in itertools.product(
            _options(
                pins,
                "ep",
                (n for n in divisors(model.experts or 1) if n == 1 or gpus // pp % n == 0),
            ),
            _options(pins, "sequence_parallel", [True, False][: 1 + (tp > 1)]),
            _options(pins, "zero_stage", [1, 0][: 1 + (gpus > pp * (1 if model.experts else tp))]),
        ):
            chosen = {
                "tp": tp,
                "cp": cp,
                "pp": pp,
                "ep": ep,
                "sequence_parallel": sequence_parallel,
                "zero_stage": zero_stage,
            }
            try:
                job = Job(model, cluster, gpus, global_batch, seq_len, Layout(**pins | chosen))
            except JaxsimError as error:
                refusals.append(error)
                continue
            if len(rows := _settings(job, pins)):
                placements.append(job)
                settings.append(rows)
    if not placements:
        example = (
            refusals[0]
            if refusals
            else JaxsimError("no pipeline can be interleaved.", "leave the schedule open.")
        )
        raise JaxsimError(f"no layout is possible. For one, {example.cause}", example.fix)
    placement = np.repeat(np.arange(len(placements)), [len(rows) for rows in settings])
    return Space(placements, placement, np.concatenate(settings))
