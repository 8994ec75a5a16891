"""What one rank does for one micro-batch, in FLOPs, bytes and kernels. No profile enters here.

Arrays end in an axis over the parts of a model (see `partition`), unless they say otherwise.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxsim.specs.partition import DENSE, HEAD, SPARSE
from jaxsim.training.columns import SPLITS, Columns

Parts = Float[np.ndarray, "jobs parts"]
ROUTING_KERNELS = 40  # to score, sort and combine the tokens of a layer with experts
LAYERS = np.array([1.0, 1.0, 0.0, 0.0])


def by_part(dense: Any, sparse: Any, embedding: Any = 0.0, head: Any = 0.0) -> Parts:
    return np.stack(np.broadcast_arrays(dense, sparse, embedding, head), axis=-1).astype(float)


class Gemms(NamedTuple):
    """`copies` products of [tokens, inputs] by [inputs, outputs] in one kernel; 0 pads."""

    tokens: Float[np.ndarray, "jobs gemms"]
    inputs: Float[np.ndarray, "jobs gemms"]
    outputs: Float[np.ndarray, "jobs gemms"]
    copies: Float[np.ndarray, "jobs gemms"]
    part: Float[np.ndarray, "gemms parts"]  # which parts run it
    routed: Float[np.ndarray, " gemms"]  # 1 for the experts' own


def padded_vocab(c: Columns) -> Any:
    """A rank's rows of the embedding, rounded up to 128 as Megatron does."""
    return np.ceil(c.vocab / (128 * c.tp)) * 128


def gemms(c: Columns) -> Gemms:
    rows = []

    def add(
        parts: list[int],
        tokens: Any,
        inputs: Any,
        outputs: Any,
        copies: Any = 1.0,
        routed: bool = False,
    ) -> None:
        sizes = np.broadcast_arrays(
            tokens, inputs, outputs, copies * (tokens * inputs * outputs > 0)
        )
        rows.append((*sizes, np.isin(np.arange(4), parts), routed))

    def add_mlp(
        part: int, tokens: Any, width: Any, copies: Any = 1.0, routed: bool = False
    ) -> None:
        add([part], tokens, c.hidden, width * (1 + c.gated), copies, routed)
        add([part], tokens, width, c.hidden, copies, routed)

    for inputs, outputs, split in np.moveaxis(c.attention, 0, -1):
        over = [np.where(split == SPLITS.index(side), c.tp, 1) for side in SPLITS[:2]]
        whole = split == SPLITS.index("neither")
        add(
            [DENSE, SPARSE],
            np.where(whole, c.own_tokens, c.tokens),
            inputs / over[0],
            outputs / over[1],
        )
    add_mlp(DENSE, c.tokens, c.ffn_hidden / c.tp)
    add_mlp(SPARSE, c.tokens, c.shared_ffn_hidden / c.tp)
    add([SPARSE], c.own_tokens, c.hidden, c.experts)
    local = np.maximum(c.experts / c.ep, 1)
    add_mlp(SPARSE, c.expert_tokens / local, c.expert_ffn_hidden / c.expert_tp, local, routed=True)
    add([HEAD], c.tokens, c.hidden, padded_vocab(c))

    used = [row for row in rows if row[3].any()]
    *sizes, part, routed = zip(*used, strict=True)
    tokens, inputs, outputs, copies = (np.stack(size, axis=-1) for size in sizes)
    return Gemms(tokens, inputs, outputs, copies, np.array(part, float), np.array(routed, float))


class Weights(NamedTuple):
    """Parameters on one rank, before ZeRO shards them."""

    dense: Parts
    expert: Parts


def weights(c: Columns, g: Gemms) -> Weights:
    held = g.copies * g.inputs * g.outputs
    dense = held * (1 - g.routed) @ g.part + c.layer_vectors[:, None] * LAYERS
    table = padded_vocab(c) * c.hidden
    # On one stage, a tied head is the embedding; on two, each has a copy.
    dense += by_part(0, 0, table + c.positions * c.hidden, -table * (c.tied & (c.pp == 1)))
    return Weights(dense, held * g.routed @ g.part)


def scores(c: Columns) -> Any:
    """Query-key pairs of one layer, the masked half included."""
    return c.tokens * c.seq_len * c.heads / c.tp


def qkv_width(c: Columns) -> Any:
    return (c.heads * c.head_dim + c.kv_heads * (c.head_dim + c.value_dim)) / c.tp


def mlp_elements(c: Columns) -> Parts:
    """Outputs of the activation function."""
    sparse = (
        c.tokens * c.shared_ffn_hidden / c.tp + c.expert_tokens * c.expert_ffn_hidden / c.expert_tp
    )
    return by_part(c.tokens * c.ffn_hidden / c.tp, sparse)


class Elementwise(NamedTuple):
    """Bytes that a forward pass reads and writes outside GEMMs and attention, in fused kernels."""

    cheap: Parts  # norms and the activation function: what selective recomputation repeats
    other: Parts


def elementwise(c: Columns) -> Elementwise:
    stream = c.own_tokens * c.hidden
    norms = by_part(8 * stream, 8 * stream, 0, 4 * stream)
    activation = (4 + 2 * c.gated)[:, None] * mlp_elements(c)
    residuals_and_rotation = 2 * (6 + c.dropout) * stream + 4 * c.tokens * qkv_width(c)
    # Tokens are sorted by expert on the way out and back. A plain all-to-all needs that on both its sides.
    routing = 8 * (1 + (~c.deepep & (c.ep > 1))) * c.expert_tokens * c.hidden
    other = by_part(
        residuals_and_rotation, residuals_and_rotation + routing, 6 * c.tokens * c.hidden
    )
    return Elementwise(norms + activation, other)


def small_kernels(c: Columns) -> Parts:
    """Kernels of a forward pass besides its GEMMs."""
    layer = 7 + np.where(c.flash_attention, np.where(c.cp_ring, 3 * c.cp - 2, 1), 5)
    return by_part(layer, layer + ROUTING_KERNELS, 4, 10)


class Messages(NamedTuple):
    """Collectives of one kind inside a pass."""

    buffer: Parts  # bytes in each
    forward: Parts  # how many
    backward: Parts


def tensor_messages(c: Columns) -> Messages:
    """All-reduces or, under sequence parallelism, as many reduce-scatters and all-gathers each."""
    passes = ((1 + c.sequence_parallel) * (c.tp > 1))[:, None]
    shared = (c.shared_ffn_hidden > 0).astype(float)
    # Experts that are split exchange every token-expert pair; with sequence parallelism each
    # rank first gathers those of its peers.
    spread = (1 - 1 / c.expert_tp) / np.maximum(1 - 1 / c.tp, 0.5)
    routed = np.where(
        c.sequence_parallel, c.expert_tokens / c.tokens * spread, (c.expert_tp > 1) * (1 - shared)
    )
    sparse, both_ways = 1 + shared + routed, c.sequence_parallel * 0.5
    buffer = (2 * c.tokens * c.hidden)[:, None] * np.ones(4)
    forward = passes * by_part(2, sparse, 1 - both_ways, both_ways)
    return Messages(buffer, forward, passes * by_part(2, sparse, both_ways, 1 - both_ways))


def context_messages(c: Columns) -> Messages:
    """A ring passes keys and values round, and backwards their gradients too.

    All-to-all exchanges queries, keys and values on the way in, and the result on the way out.
    """
    keys_and_values = 2 * c.tokens * c.kv_heads * (c.head_dim + c.value_dim) / c.tp
    everything = 2 * c.tokens * (qkv_width(c) + c.heads * c.value_dim / c.tp)
    buffer = np.where(c.cp_ring, keys_and_values * c.cp, everything / 4)
    layers = (c.cp > 1)[:, None] * LAYERS
    counts = (np.where(c.cp_ring, ring, 4)[:, None] * layers for ring in (1, 2))
    return Messages(buffer[:, None] * layers, *counts)


def expert_messages(c: Columns) -> Messages:
    """One all-to-all to dispatch and one to combine."""
    count = by_part(0, 2 * (c.ep > 1))
    # DeepEP sends a token once to each node, or inside a node to each rank, however many of its
    # experts are there.
    nodes = np.ceil(c.ep * c.expert_tp / c.gpus_per_node)
    places = np.where(nodes > 1, nodes, c.ep)
    copies = np.where(c.deepep, places * (1 - (1 - 1 / places) ** c.top_k), c.top_k)
    return Messages(by_part(0, 2 * c.own_tokens * copies * c.expert_load * c.hidden), count, count)
