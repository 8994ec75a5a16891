"""The names that PyTorch and NCCL give to collectives and to data types."""

import functools
import math
import re
from typing import Any

from jaxsim.errors import JaxsimError, quoted

MAX_BYTES = 1 << 62

# Where one word begins another, the longer comes first.
_KINDS = {
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "alltoall": "all_to_all",
    "reducescatter": "reduce_scatter",
    "broadcast": "broadcast",
    "barrier": "barrier",
    "reduce": "reduce",
    "gather": "gather",
    "scatter": "scatter",
    "send": "send",
    "recv": "receive",
}
_VARIANTS = "v|base|single|oop|tensor|intotensor|coalesced|anysource"
_COLLECTIVE = re.compile(f"(?:nccl)?({'|'.join(_KINDS)})(?:{_VARIANTS})*")

# torch's names, then those of its ScalarType, then C's.
_WIDTHS = {
    1: "bool int8 uint8 qint8 quint8 byte char signedchar unsignedchar",
    2: "float16 bfloat16 int16 uint16 fp16 bf16 half short shortint shortunsignedint unsignedshort",
    4: "float32 int32 uint32 qint32 fp32 complex32 complexhalf float int unsignedint",
    8: "float64 int64 uint64 fp64 complex64 complexfloat double long longint longlong "
    "longunsignedint unsignedlong",
    16: "complex128 complexdouble",
}
_WIDTH = {name: width for width, names in _WIDTHS.items() for name in names.split()}


@functools.lru_cache(256)
def collective_kind(name: str) -> str:
    """`all_gather` for `_allgather_base`, `nccl:all_gather`, `AllGather` and the like."""
    if match := _COLLECTIVE.fullmatch(re.sub("[^a-z]", "", name[:100].lower())):
        return _KINDS[match[1]]
    raise JaxsimError(
        f"unknown collective {quoted(name)}.", f"use one of {', '.join(_KINDS.values())}."
    )


def tensor_bytes(shape: object, dtype: object) -> int:
    """The bytes of a number of elements, of a shape, or of a list of shapes."""
    word = re.sub(r"^torch\.|^(c10|at)::|c10::|[\s<>]", "", str(dtype).strip().lower())
    # Two 4-bit floats are packed into one element.
    width = 1 if word.startswith(("float8", "fp8", "float4")) else _WIDTH.get(word)
    if width is None:
        fix = "use a type of PyTorch, such as float32, bfloat16 or int64."
        raise JaxsimError(f"unknown dtype {quoted(dtype)}.", fix)
    shapes: list[Any] = shape if isinstance(shape, list) else [shape]
    if not shapes or not all(isinstance(each, list) for each in shapes):
        shapes = [shapes]
    if all(
        len(each) <= 64 and all(type(side) is int and 0 <= side <= MAX_BYTES for side in each)
        for each in shapes
    ):
        size = width * sum(map(math.prod, shapes))
        if size <= MAX_BYTES:
            return size
    raise JaxsimError(
        f"{quoted(shape)} is not the shape of a tensor.", "give whole numbers, like [2048, 64]."
    )
