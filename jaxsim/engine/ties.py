"""Maxima whose derivative is shared equally among near-ties, as symmetry demands."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxsim.engine.program import TIE
from jaxsim.engine.sweeps import take


def _tied(values: Array, top: Array) -> Array:
    return ((values == top) | (values >= top - TIE * jnp.abs(top))).astype(values.dtype)


def tie_weights(
    values: Float[Array, " items"], group: Int[Array, " items"], largest: Float[Array, " groups"]
) -> Float[Array, " items"]:
    """1/n for each of the n values that equal their group's largest, rounding aside; else 0."""
    tied = _tied(values, take(largest, group))
    return tied / take(jax.ops.segment_sum(tied, group, len(largest)), group).clip(1)


@partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def group_max(
    values: Float[Array, " items"], group: Int[Array, " items"], groups: int, empty: float
) -> Float[Array, " groups"]:
    """The largest value of each group. `empty` is at most every value."""
    return jnp.full(groups, empty, values.dtype).at[group].max(values, mode="promise_in_bounds")


@group_max.defjvp
def _group_max_jvp(
    groups: int, empty: float, primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    values, group = primals
    largest = group_max(values, group, groups, empty)
    weights = tie_weights(values, group, largest)
    return largest, jax.ops.segment_sum(weights * tangents[0], group, groups)


@jax.custom_jvp
def overall_max(values: Float[Array, " items"]) -> Float[Array, ""]:
    return values.max()


@overall_max.defjvp
def _overall_max_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    largest = overall_max(*primals)
    tied = _tied(primals[0], largest)
    return largest, (tied / tied.sum().clip(1) * tangents[0]).sum()
