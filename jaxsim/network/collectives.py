"""Collectives as traffic: who sends what share to whom, in how many steps."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxsim.errors import JaxsimError, one_of

COLLECTIVES = ("all_reduce", "reduce_scatter", "all_gather", "all_to_all", "broadcast")
ALGORITHMS = ("ring", "direct")
MAX_EDGES = 4_000_000


class Phase(NamedTuple):
    """One task of a collective. Ends are positions in the group."""

    sent: float  # the task's size, as a multiple of the whole buffer
    steps: int  # latencies that it waits out
    src: Int[np.ndarray, " edges"]
    dst: Int[np.ndarray, " edges"]
    share: Float[np.ndarray, " edges"]  # an edge's bytes over the task's size


def _ring(kind: str, members: int, passes: int) -> Phase:
    src = np.arange(members)
    if kind == "broadcast":
        return Phase(1.0, members - 1, src[:-1], src[1:], np.ones(members - 1))
    steps = passes * (members - 1)
    # In an all-to-all, the piece for the member k places on crosses k edges.
    sent = (members - 1) / 2 if kind == "all_to_all" else steps / members
    return Phase(sent, steps, src, (src + 1) % members, np.ones(members))


def _direct(kind: str, members: int, passes: int) -> Phase:
    senders = 1 if kind == "broadcast" else members
    if senders * members > MAX_EDGES:
        raise JaxsimError(
            f"a direct {kind} of {members:,} members has more than {MAX_EDGES:,} edges, the limit.",
            "use a smaller group.",
        )
    src, dst = np.nonzero(~np.eye(senders, members, dtype=bool))
    share = np.full(len(src), 1 / (members - 1))
    return Phase(passes * (members - 1) / senders, passes, src, dst, share)


def phases(kind: str, members: int, algorithm: str | None = None) -> list[Phase]:
    """The phases of a collective, in order. A group of one has none. Member 0 is the root."""
    kind = one_of(kind, COLLECTIVES, "collective")
    default = "direct" if kind == "all_to_all" else "ring"
    algorithm = one_of(algorithm or default, ALGORITHMS, "algorithm")
    if members == 1:
        return []
    passes = 2 if kind == "all_reduce" else 1
    return [{"ring": _ring, "direct": _direct}[algorithm](kind, members, passes)]
