"""What the engine takes and gives. Seconds, bytes, and bytes per second, all float64."""

import dataclasses
import enum
from typing import NamedTuple

import jax
from jaxtyping import Array, Float, Int

from jaxsim.engine.sweeps import Rows

TIE = 1e-12  # relative: times or rates closer than this are equal


class Status(enum.IntEnum):
    """How a run ended. Only a finished run has a makespan."""

    FINISHED = 0
    STALLED = 1  # work remains that can never end: a link carries nothing
    STEP_LIMIT = 2
    INVALID = 3  # a cost is negative or NaN, or a size or delay is infinite


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Graph:
    """The structure of a simulation: who waits for whom, and who crosses which link.

    Tasks lie lane after lane. A lane is a chain, each task an ancestor of the next, so only its
    head can be live. The last task is always padding, and route 0 is always empty.
    """

    first: Int[Array, " lanes"]
    end: Int[Array, " lanes"]  # one past the lane's last task
    lane: Int[Array, " tasks"]
    route: Int[Array, " tasks"]
    kind: Int[Array, " tasks"]  # equal for tasks that a symmetry swaps; rises along dependencies
    next_transfer: Int[Array, " tasks"]  # the first routed task of the lane from this one on
    next_elsewhere: Int[Array, " tasks"]  # the first one after that with another route

    dep_start: Int[Array, " tasks+1"]  # task t waits for dep[dep_start[t] : dep_start[t + 1]]
    dep: Int[Array, " deps"]
    dep_task: Int[Array, " deps"]

    hop_start: Int[Array, " routes+1"]  # route r is the hops hop_start[r] : hop_start[r + 1]
    link: Int[Array, " hops"]
    share: Float[Array, " hops"]  # load on the link per unit of rate
    hop_route: Int[Array, " hops"]

    links: int = dataclasses.field(metadata={"static": True})
    # The most dependencies and hops that the heads of all lanes can have at once.
    dep_slots: int = dataclasses.field(metadata={"static": True})
    hop_slots: int = dataclasses.field(metadata={"static": True})
    local_clocks: bool = dataclasses.field(metadata={"static": True})

    @property
    def padding(self) -> int:
        """The task that stands in for "none"."""
        return self.lane.shape[-1] - 1

    @property
    def routes(self) -> Rows:
        """(link, share) for each hop of each route."""
        return Rows(self.hop_start, (self.link, self.share), self.hop_slots)

    def dependencies(self, *more: Array) -> Rows:
        """(dep, *more) for each dependency of each task."""
        return Rows(self.dep_start, (self.dep, *more), self.dep_slots)


class Costs(NamedTuple):
    """Everything that can change, be batched or be differentiated without compiling again."""

    delay: Float[Array, " tasks"]
    size: Float[Array, " tasks"]
    bandwidth: Float[Array, " links"]


class Outcome(NamedTuple):
    finish: Float[Array, " tasks"]  # inf for a task that never finished
    status: Int[Array, ""]
    steps: Int[Array, ""]
