"""Many jobs as columns of numbers, so that costs and memory are found for all in one pass."""

import dataclasses
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxsim.specs.job import Job
from jaxsim.specs.layout import RECOMPUTE

ATTENTION_MATRICES = 4
SPLITS = ("inputs", "outputs", "neither")


@dataclasses.dataclass(frozen=True)
class Columns:
    """Each field is an array over jobs. `attention` is [job, matrix, (inputs, outputs, split)]."""

    hidden: Any
    heads: Any
    kv_heads: Any
    head_dim: Any
    value_dim: Any
    ffn_hidden: Any
    vocab: Any
    positions: Any
    gated: Any
    dropout: Any
    tied: Any
    experts: Any
    top_k: Any
    expert_ffn_hidden: Any
    shared_ffn_hidden: Any
    attention: Any
    layer_vectors: Any

    peak: Any  # FLOPs per second in 16 bits
    fp8_peak: Any
    memory_bandwidth: Any
    multiprocessors: Any
    gpus_per_node: Any

    gpus: Any
    slowest: Any  # standard deviations by which the slowest GPU is expected to lag
    expert_load: Any  # of the busiest rank, over the mean
    chunks_per_layer: Any  # 0 without a pipeline
    seq_len: Any
    microbatches: Any
    micro_batch: Any
    tp: Any
    pp: Any
    cp: Any
    ep: Any
    expert_tp: Any
    shards: Any
    expert_shards: Any
    recompute: Any  # an index into RECOMPUTE
    zero_stage: Any
    sequence_parallel: Any
    tp_overlap: Any
    dp_overlap: Any
    ep_overlap: Any
    flash_attention: Any
    cp_ring: Any
    deepep: Any
    split_backward: Any  # whether weight gradients are steps of their own
    fp8: Any
    fp16: Any

    @classmethod
    def of(cls, jobs: Sequence[Job]) -> "Columns":
        rows = [_row(job) for job in jobs]
        return cls(**{name: np.array([row[name] for row in rows]) for name in rows[0]})

    def select(self, rows: Any) -> "Columns":
        return Columns(**{name: column[rows] for name, column in vars(self).items()})

    @property
    def tokens(self) -> Any:
        """Of one micro-batch on one rank."""
        return self.micro_batch * (self.seq_len / self.cp)

    @property
    def own_tokens(self) -> Any:
        """Those that a rank handles outside its tensor-parallel matrices."""
        return self.tokens / np.where(self.sequence_parallel, self.tp, 1)

    @property
    def expert_tokens(self) -> Any:
        """Token-expert pairs that the busiest rank's experts work on."""
        gathered = np.where(self.sequence_parallel, self.expert_tp, 1)
        return self.own_tokens * self.top_k * gathered * self.expert_load

    @property
    def gradient_bytes(self) -> Any:
        """Megatron keeps and reduces bf16 runs' gradients in fp32; sharded ones stay in 16 bits."""
        return np.where(self.fp16 | (self.zero_stage >= 2), 2.0, 4.0)


def _row(job: Job) -> dict[str, Any]:
    model, gpu, layout = job.model, job.cluster.gpu, job.layout
    attention = [(m.inputs, m.outputs, SPLITS.index(m.split)) for m in model.attention]
    return {
        **{name: float(getattr(model, name)) for name in _FROM_MODEL},
        **{name: getattr(layout, name) for name in _FROM_LAYOUT},
        **{name: getattr(job, name) for name in _FROM_JOB},
        "tied": model.tied_embeddings,
        "attention": attention + [(0, 0, 0)] * (ATTENTION_MATRICES - len(attention)),
        "peak": gpu.bf16_tflops * 1e12,
        "fp8_peak": (gpu.fp8_tflops or gpu.bf16_tflops) * 1e12,
        "memory_bandwidth": gpu.memory_bandwidth,
        "multiprocessors": gpu.multiprocessors,
        "recompute": RECOMPUTE.index(layout.recompute),
        "gpus_per_node": job.cluster.domain(job.gpus),
        "chunks_per_layer": (layout.pp > 1) * layout.pp * layout.vpp / model.layers,
        # Blom's estimate of the largest of that many normal draws.
        "slowest": statistics.NormalDist().inv_cdf((job.gpus - 0.375) / (job.gpus + 0.25)),
        "expert_load": 1.0,
        "deepep": layout.dispatcher == "deepep",
        "cp_ring": layout.cp_kind == "ring",
        "split_backward": layout.schedule == "zb-h1",
        "fp8": layout.dtype == "fp8",
        "fp16": layout.dtype == "fp16",
    }


_FROM_MODEL = """hidden heads kv_heads head_dim value_dim ffn_hidden vocab positions gated dropout experts
    top_k expert_ffn_hidden shared_ffn_hidden layer_vectors""".split()  # noqa: SIM905
_FROM_LAYOUT = """micro_batch tp pp cp ep zero_stage sequence_parallel tp_overlap dp_overlap ep_overlap
    flash_attention""".split()  # noqa: SIM905
_FROM_JOB = "gpus", "seq_len", "microbatches", "expert_tp", "shards", "expert_shards"
