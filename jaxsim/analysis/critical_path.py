"""The chain of tasks that ends last, and what its time is spent on.

A task starts the moment its last dependency finishes, so the chain has no gaps and its parts sum
to the makespan.
"""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxsim.arrays import Ragged
from jaxsim.engine.program import TIE

PARTS = "compute", "latency", "transfer", "contention"
_ROUNDING = 100 * TIE  # of a clock, relative


@dataclasses.dataclass(frozen=True, eq=False)
class Times:
    """When each task ran, and the least that it could have taken."""

    deps: Ragged
    finish: Float[np.ndarray, " tasks"]
    compute: Float[np.ndarray, " tasks"]
    latency: Float[np.ndarray, " tasks"]
    alone: Float[np.ndarray, " tasks"]  # its bytes, with its route to itself
    pause: Float[np.ndarray, " tasks"]  # before all that: it stands for work that is left out

    @functools.cached_property
    def waited_for(self) -> Int[np.ndarray, " tasks"]:
        """Each task's last dependency to finish, or -1."""
        row, finished = self.deps.row, self.finish[self.deps.values]
        cause, last = np.full(len(self.finish), -1), finished == self.start[row]
        np.maximum.at(cause, row[last], self.deps.values[last])
        return cause

    @functools.cached_property
    def start(self) -> Float[np.ndarray, " tasks"]:
        start = np.zeros_like(self.finish)
        np.maximum.at(start, self.deps.row, self.finish[self.deps.values])
        return start

    @property
    def release(self) -> Float[np.ndarray, " tasks"]:
        """When its bytes began to move."""
        return np.minimum(self.start + self.pause + self.compute + self.latency, self.finish)

    def chain(self, last: int) -> Int[np.ndarray, " path"]:
        """The tasks that held `last` up, in order, without those that took no time."""
        waited_for, tasks = self.waited_for.tolist(), []
        while last >= 0:
            tasks.append(last)
            last = waited_for[last]
        path = np.array(tasks[::-1], np.int64)
        return path[self.finish[path] > self.start[path]]

    def parts(self, tasks: np.ndarray) -> Float[np.ndarray, "path parts"]:
        """Seconds, in the order of PARTS. A pause is in none of them."""
        finish = self.finish[tasks]
        compute, latency, alone = self.compute[tasks], self.latency[tasks], self.alone[tasks]
        lost = finish - self.start[tasks] - self.pause[tasks] - compute - latency - alone
        contention = np.where((alone > 0) & (lost > _ROUNDING * finish), lost, 0)
        transfer = np.where(alone > 0, np.maximum(alone + lost - contention, 0), 0)
        return np.column_stack([compute, latency, transfer, contention])


class CriticalPath(NamedTuple):
    """Seconds that sum to the makespan, and the tasks that they are spent in."""

    compute: float
    latency: float
    transfer: float  # what its bytes would take if each task had its route to itself
    contention: float  # what they took beyond that
    tasks: Int[np.ndarray, " path"]  # in order; indices, as in a Result

    @classmethod
    def of(cls, seconds: Float[np.ndarray, " parts"], tasks: np.ndarray) -> "CriticalPath":
        compute, latency, transfer, contention = seconds.tolist()
        return cls(compute, latency, transfer, contention, tasks)

    @property
    def parts(self) -> dict[str, float]:
        return {part: getattr(self, part) for part in PARTS}
