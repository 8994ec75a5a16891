"""The pieces that a step's graph is put together from, many ops at a time."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jaxsim.arrays import Ragged, classes
from jaxsim.training.schedules import Ops

NONE = -1


class Recipe(NamedTuple):
    schedule: str
    stages: int
    chunks: int
    microbatches: int
    extended: bool = False  # whether it stands for more micro-batches than these
    flows: tuple[str, ...] = ()  # the kind of each
    exposed: tuple[str, ...] = ()  # inline kinds that an op waits for
    hidden: tuple[str, ...] = ()  # inline kinds that run beside it
    zero_stage: int = 0
    dp_overlap: bool = False
    tied: bool = False


class Role(NamedTuple):
    """What a set of tasks costs: quantities of `costs`, and how much of a block's each takes.

    "all": the block's; "one": once; "stage": the stage's; "unit": one layer's; "edge": the bucket
    that is gathered first and reduced last; "rest": all but that.
    """

    delay: str = "nothing"
    delay_of: str = "all"
    size: str = "nothing"
    size_of: str = "all"
    flow: int = NONE


class Structure(NamedTuple):
    """Tasks lie lane after lane."""

    roles: tuple[Role, ...]
    role: Int[np.ndarray, " tasks"]
    block: Int[np.ndarray, " tasks"]
    lane: Int[np.ndarray, " tasks"]
    route: Int[np.ndarray, " tasks"]
    deps: Ragged
    window: Int[np.ndarray, "2 gaps"]  # tasks a whole number of periods apart; see `periods`
    gap: Int[np.ndarray, " tasks"]  # which gap lengthens each task's delay, or NONE


class Pause(NamedTuple):
    tasks: np.ndarray  # whose delays it lengthens
    stage: np.ndarray  # whose period each of them takes
    window: Int[np.ndarray, "2 stages"]


class Draft:
    """Tasks are added for many ops at once. An array over ops holds NONE where one has no task."""

    def __init__(self, recipe: Recipe, ops: Ops) -> None:
        self.recipe, self.ops = recipe, ops
        self.index = np.arange(len(ops.stage))
        self.none = np.full_like(self.index, NONE)
        self._roles: dict[Role, int] = {}
        self._streams: dict[str, int] = {}
        self._tasks: list[np.ndarray] = []  # role, stream, op
        self._edges: list[tuple[np.ndarray, np.ndarray]] = []
        self._count = 0

    def add(
        self,
        role: Role,
        stream: str,
        where: np.ndarray,
        *after: np.ndarray,
    ) -> np.ndarray:
        op, tasks = np.flatnonzero(where), self.none.copy()
        if len(op):
            tasks[op] = self._count + np.arange(len(op))
            self._count += len(op)
            role_id = self._roles.setdefault(role, len(self._roles))
            stream_id = self._streams.setdefault(stream, len(self._streams))
            self._tasks.append(np.array(np.broadcast_arrays(role_id, stream_id, op)))
            self.wait(tasks, *after)
        return tasks

    def add_flows(
        self,
        role: Role,
        flows: list[int],
        stream: str,
        where: np.ndarray,
        *after: np.ndarray,
    ) -> np.ndarray:
        """One task for each flow, in turn; only the first has the delay. Returns the last."""
        last = self.none
        for flow in flows:
            size = role.size.format(kind=self.recipe.flows[flow])
            last = self.add(role._replace(size=size, flow=flow), stream, where, *after)
            role, after = role._replace(delay="nothing"), ()
        return last

    def wait(self, tasks: np.ndarray, *after: np.ndarray) -> None:
        for awaited in after:
            both = (tasks != NONE) & (awaited != NONE)
            self._edges.append((tasks[both], awaited[both]))

    def earlier(self, tasks: np.ndarray, by: int = 1) -> np.ndarray:
        """For each op, the task of the op that its stage ran `by` before."""
        return np.where(
            self.index % (len(tasks) // self.recipe.stages) >= by, np.roll(tasks, by), NONE
        )

    def flows(self, *kinds: str) -> list[int]:
        return [flow for flow, kind in enumerate(self.recipe.flows) if kind in kinds]

    def finish(self, pauses: list[Pause]) -> Structure:
        role, stream, op = np.concatenate(self._tasks, axis=1)
        stage, stages = self.ops.stage[op], self.recipe.stages
        lane = classes(stream * stages + stage)[1]
        order = np.argsort(lane * len(self.index) + op, kind="stable")
        position, lane = np.argsort(order), lane[order]
        in_turn = np.flatnonzero(np.diff(lane) == 0)
        waiter, awaited = (
            position[np.concatenate([[], *side]).astype(int)]
            for side in zip(*self._edges, strict=True)
        )
        deps = Ragged.from_pairs(np.r_[waiter, in_turn + 1], np.r_[awaited, in_turn], len(lane))
        flow = np.array([each.flow for each in self._roles])[role]
        route = np.where(flow == NONE, 0, 1 + flow * stages + stage)
        gap = np.full(len(lane), NONE)
        for index, pause in enumerate(pauses):
            gap[position[pause.tasks]] = index * stages + pause.stage
        window = np.hstack([np.zeros((2, 0), int), *(pause.window for pause in pauses)])
        block = self.ops.block[op]
        return Structure(
            tuple(self._roles),
            role[order],
            block[order],
            lane,
            route[order],
            deps,
            position[window],
            gap,
        )
