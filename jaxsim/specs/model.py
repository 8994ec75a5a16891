"""A decoder-only transformer, by its shape."""

import dataclasses
from typing import NamedTuple

from jaxsim.errors import JaxsimError, one_of
from jaxsim.specs.fields import check_numbers_and_flags, from_table, presets, settle

MAX_LAYERS = 4096


class Matrix(NamedTuple):
    """A weight that multiplies each token."""

    inputs: int
    outputs: int
    split: str  # which side tensor parallelism divides: "inputs", "outputs" or "neither"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Model:
    """The defaults are the Llama family's. A width of 0 takes its usual value."""

    name: str = "model"
    layers: int
    hidden: int
    heads: int
    ffn_hidden: int
    vocab: int
    kv_heads: int = 0  # heads
    head_dim: int = 0  # hidden / heads; of queries and keys
    value_dim: int = 0  # head_dim
    gated: bool = True  # three matrices in an MLP, not two
    bias: bool = False  # on every matrix and norm, as in GPT
    qkv_bias: bool = False
    qk_norm: bool = False
    dropout: bool = False
    tied_embeddings: bool = False
    positions: int = 0  # learned position embeddings

    experts: int = 0
    top_k: int = 0
    expert_ffn_hidden: int = 0  # ffn_hidden
    shared_ffn_hidden: int = 0  # of all shared experts together
    dense_layers: int = 0  # leading layers without experts

    kv_lora_rank: int = 0  # above 0, attention is multi-head latent attention
    q_lora_rank: int = 0
    rope_dim: int = 0  # the part of head_dim whose key all heads share

    def __post_init__(self) -> None:
        check_numbers_and_flags(self, layers=(1, MAX_LAYERS))
        if not self.head_dim and self.hidden % self.heads:
            cause = f"{self.heads} heads do not divide the hidden size {self.hidden}."
            raise JaxsimError(cause, "correct one of them, or give head_dim.")
        head_dim = self.head_dim or self.hidden // self.heads
        settle(
            self,
            name=str(self.name),
            kv_heads=self.kv_heads or self.heads,
            head_dim=head_dim,
            value_dim=self.value_dim or head_dim,
            expert_ffn_hidden=self.expert_ffn_hidden or self.ffn_hidden * bool(self.experts),
            dense_layers=self.dense_layers if self.experts else self.layers,
        )
        if self.heads % self.kv_heads:
            cause = f"{self.kv_heads} key-value heads do not divide the {self.heads} heads."
            raise JaxsimError(cause, "correct kv_heads.")
        if not min(1, self.experts) <= self.top_k <= self.experts:
            cause = f"top_k is {self.top_k} with {self.experts} experts."
            raise JaxsimError(cause, "route each token to between 1 and all of the experts.")
        if self.dense_layers > self.layers or self.rope_dim > head_dim:
            raise JaxsimError(
                "dense_layers is above layers, or rope_dim above head_dim.", "lower it."
            )

    @classmethod
    def preset(cls, name: str) -> "Model":
        name = one_of(name, presets("models"), "model")
        return from_table(cls, {"name": name} | presets("models")[name])

    @property
    def attention(self) -> list[Matrix]:
        hidden, queries, values = (
            self.hidden,
            self.heads * self.head_dim,
            self.heads * self.value_dim,
        )
        output = Matrix(values, hidden, "inputs")
        if not self.kv_lora_rank:
            keys_and_values = self.kv_heads * (self.head_dim + self.value_dim)
            return [Matrix(hidden, queries + keys_and_values, "outputs"), output]
        return [
            Matrix(hidden, self.q_lora_rank + self.kv_lora_rank + self.rope_dim, "neither"),
            Matrix(self.q_lora_rank or hidden, queries, "outputs"),
            Matrix(self.kv_lora_rank, queries - self.heads * self.rope_dim + values, "outputs"),
            output,
        ]

    def mlp(self, width: int) -> list[Matrix]:
        up = Matrix(self.hidden, width * (1 + self.gated), "outputs")
        return [up, Matrix(width, self.hidden, "inputs")]

    def weights(self, matrices: list[Matrix]) -> int:
        return sum((m.inputs + self.bias) * m.outputs for m in matrices if m.inputs and m.outputs)

    @property
    def layer_vectors(self) -> int:
        """A layer's parameters outside its matrices."""
        norms = 2 * self.hidden * (1 + self.bias) + self.q_lora_rank + self.kv_lora_rank
        qkv_bias = self.attention[0].outputs * (self.qkv_bias and not self.bias)
        return norms + 2 * self.head_dim * self.qk_norm + qkv_bias

    def _in_layers(self, experts: int) -> int:
        expert = self.weights(self.mlp(self.expert_ffn_hidden))
        sparse = experts * expert + self.weights(self.mlp(self.shared_ffn_hidden))
        return (
            self.layers * (self.weights(self.attention) + self.layer_vectors)
            + self.dense_layers * self.weights(self.mlp(self.ffn_hidden))
            + (self.layers - self.dense_layers) * (sparse + self.experts * self.hidden)
        )

    @property
    def parameters(self) -> int:
        rows = self.vocab * (2 - self.tied_embeddings) + self.positions + 1 + self.bias
        return self._in_layers(self.experts) + rows * self.hidden

    def flops_per_token(self, seq_len: int) -> float:
        """Forward and backward, without recomputation. A token attends to half the sequence."""
        attending = self.layers * self.heads * (self.head_dim + self.value_dim) * seq_len / 2
        return 6.0 * (self._in_layers(self.top_k) + self.vocab * self.hidden + attending)
