"""Peak memory per GPU, by part, on the stage that needs most."""

from functools import reduce
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxsim.specs.hardware import GIB, Gpu
from jaxsim.specs.layout import RECOMPUTE
from jaxsim.specs.partition import EMBEDDING, HEAD
from jaxsim.training import operators
from jaxsim.training.columns import Columns
from jaxsim.training.operators import LAYERS, Parts, by_part
from jaxsim.training.schedules import in_flight

PARTS = ("weights", "gradients", "optimizer", "activations", "logits", "buffers")
_RUNTIME_GIB = 1.5  # the CUDA context and NCCL's buffers, which no allocator counts
_FRAGMENTATION = 0.03


def usable_bytes(gpu: Gpu) -> float:
    """The most that a run can have allocated at once."""
    return (gpu.memory_gib - _RUNTIME_GIB) / (1 + _FRAGMENTATION) * GIB


class Memory(NamedTuple):
    parts: Float[np.ndarray, "jobs 6"]  # bytes, in the order of PARTS
    stage: Int[np.ndarray, " jobs"]

    @property
    def peak(self) -> Float[np.ndarray, " jobs"]:
        return self.parts.sum(axis=1)


def _activations(c: Columns) -> tuple[Parts, Parts]:
    """Bytes that each part keeps per micro-batch, and those that it rebuilds for its backward pass.

    The count follows Korthikanti et al. 2022, for any attention and MLP.
    """
    stream, operand = c.own_tokens * c.hidden, np.where(c.fp8, 1, 2)
    attention = c.tokens * (2 * operators.qkv_width(c) + 2 * c.heads * c.value_dim / c.tp)
    layer = (4 + 2 * c.dropout) * stream + attention
    inner = operators.mlp_elements(c)
    routed = 2 * c.hidden * (c.expert_tokens + c.own_tokens * c.top_k)
    needed = by_part(layer, layer + routed) + 2 * (1 + c.gated[:, None]) * inner
    cheap = operand[:, None] * (2 * stream[:, None] * LAYERS + inner)
    scores = (operators.scores(c) * (2 + 3 * c.dropout) * ~c.flash_attention)[:, None] * LAYERS

    whole, level = needed + cheap + scores, c.recompute[:, None]
    kept = np.select(
        [level == RECOMPUTE.index("full"), level == RECOMPUTE.index("selective")],
        [2 * stream[:, None] * LAYERS, whole - np.where(c.flash_attention[:, None], cheap, scores)],
        whole,
    )
    return kept + by_part(0, 0, c.dropout * stream, 4 * stream), whole - kept


def memory(
    c: Columns, blocks: Float[np.ndarray, "blocks parts"], stages: int, schedule: str
) -> Memory:
    """For jobs that share a partition and a schedule."""
    chunks = blocks.reshape(-1, stages, 4)
    held = chunks.sum(axis=0).T  # [part, stage]
    dense, expert = operators.weights(c, operators.gemms(c))
    whole = dense + expert
    sharded = dense / c.shards[:, None] + expert / c.expert_shards[:, None]

    def state(bytes_each: float | np.ndarray, from_stage: int) -> np.ndarray:
        return (
            np.reshape(bytes_each, (-1, 1))
            * np.where(c.zero_stage[:, None] >= from_stage, sharded, whole)
            @ held
        )

    def largest(per_part: Parts) -> np.ndarray:
        return reduce(
            np.maximum, (np.outer(per_part[:, part], held[part] > 0) for part in range(4))
        )

    kept, rebuilt = _activations(c)
    logits = by_part(0, 0, 0, 2 * c.tokens * operators.padded_vocab(c))
    activations, all_logits = largest(rebuilt), logits @ held  # the loss's gradient, once
    # Past a few rounds of the pipeline, only GPipe holds more with more micro-batches.
    counts = c.microbatches if schedule == "gpipe" else c.microbatches.clip(max=3 * stages)
    for count in np.unique(counts):
        jobs = np.flatnonzero(counts == count)
        own = kept[jobs]
        for stage in range(stages):
            alive = in_flight(schedule, stage, stages, int(count), len(chunks)) @ chunks[:, stage]
            activations[jobs, stage] += (own @ alive.T).max(axis=1)
            if stage == stages - 1:
                all_logits[jobs, stage] += logits[jobs, HEAD] * max(1, alive[:, HEAD].max())

    # A 16-bit gradient of one layer and of the vocabulary's matrix waits to be accumulated. Sharded
    # weights are gathered a layer ahead.
    ends = np.isin(np.arange(4), [EMBEDDING, HEAD])
    one_layer = largest((dense + expert / np.maximum(c.experts / c.ep, 1)[:, None]) * LAYERS)
    gathered = 4 * largest(whole) * ((c.zero_stage == 3) & (c.shards > 1))[:, None]
    buffers = (
        2 * (one_layer + largest(dense * ends)) + gathered + (4 * c.tokens * c.hidden)[:, None]
    )

    master = np.where(c.fp16 & (c.zero_stage < 2), 16, 12)  # an fp16 run keeps fp32 gradients too
    parts = np.stack(
        [
            state(2, 3),
            state(c.gradient_bytes, 2),
            state(master, 1),
            activations,
            all_logits,
            buffers,
        ],
        axis=-1,
    )
    stage = parts.sum(axis=-1).argmax(axis=1)
    return Memory(parts[np.arange(len(stage)), stage], stage)
