"""Copies of a folded step's tasks, for ranks that one representative cannot stand for.

A rank's place is its position in its stage. `copy[flow, place]` says which copy of a task of that
flow the ranks at that place take part in. The last row, that of NONE, is for compute.
"""

import numpy as np
from jaxtyping import Int

from jaxsim.arrays import Ragged, classes, distinct, offsets, spans
from jaxsim.errors import JaxsimError
from jaxsim.specs.job import Job
from jaxsim.training.draft import Structure
from jaxsim.training.traffic import Exchange, ranks_by_stage


def check_room(tasks: int, most: int, what: str) -> None:
    if tasks > most:
        raise JaxsimError(
            f"{what}, the job has {tasks:,} tasks or more; the limit is {most:,}.",
            "use a smaller global batch, fewer GPUs or fewer chunks.",
        )


def group_of_place(job: Job, exchange: Exchange) -> Int[np.ndarray, " places"]:
    ranks = ranks_by_stage(job)
    place, group = np.argsort(ranks, axis=None) % ranks.shape[1], np.zeros_like(ranks[0])
    group[place[exchange.groups[0]]] = np.arange(exchange.groups.shape[1])[:, None]
    return group


class Copies:
    """The copies of each task lie together, in the order of the folded tasks."""

    def __init__(self, structure: Structure, copy: Int[np.ndarray, "flows+1 places"]) -> None:
        self.structure, self.copy = structure, copy
        self.flow = np.array([role.flow for role in structure.roles])[structure.role]
        self.counts = (copy.max(axis=1) + 1)[self.flow]
        self.first = offsets(self.counts)

    def __len__(self) -> int:
        return int(self.first[-1])

    def listed(self) -> tuple[Int[np.ndarray, " copies"], Int[np.ndarray, " copies"]]:
        """The folded task of each, and which of its copies it is."""
        return spans(0 * self.counts, self.counts)

    def at(self, task: np.ndarray, place: np.ndarray) -> np.ndarray:
        return self.first[task] + self.copy[self.flow[task], place]

    def dependencies(self) -> Ragged:
        """A copy waits for the copies that hold its places."""
        copy, flow, first = self.copy, self.flow, self.first
        task, dep, width = self.structure.deps.row, self.structure.deps.values, copy.shape[1]
        example, kind = classes((flow[task] + 1) * len(copy) + flow[dep] + 1)
        joined = [distinct(copy[flow[task[one]]] * width + copy[flow[dep[one]]]) for one in example]
        start = offsets(np.array([len(pairs) for pairs in joined]))
        edge, index = spans(start[kind], start[kind + 1])
        own, other = np.divmod(np.concatenate(joined)[index], width)
        return Ragged.from_pairs(first[task[edge]] + own, first[dep[edge]] + other, len(self))
