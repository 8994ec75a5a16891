"""Which layers each chunk of a pipeline holds."""

import functools

import numpy as np
from jaxtyping import Float

DENSE, SPARSE, EMBEDDING, HEAD = range(4)  # the parts of a model; a SPARSE layer has experts


@functools.lru_cache(1024)
def partition(layers: int, dense_layers: int, blocks: int) -> Float[np.ndarray, "blocks parts"]:
    """How many of each part each block holds, in the order of the model.

    Layers are spread evenly. The two ends, which also hold the embedding and the loss, are the last
    to get an extra one, so with more blocks than layers these fill a block alone.
    """
    held = np.full(blocks, layers // blocks)
    held[np.r_[1 : blocks - 1, 0][: layers % blocks]] += 1
    parts = np.zeros((blocks, 4))
    parts[:, DENSE] = np.diff(np.cumsum(held).clip(max=dense_layers), prepend=0)
    parts[:, SPARSE] = held - parts[:, DENSE]
    parts[0, EMBEDDING] = parts[-1, HEAD] = 1
    return parts
