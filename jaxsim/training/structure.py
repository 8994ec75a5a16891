"""Which task of a step waits for which. It depends on no cost, so many layouts share one.

Each stage has a compute stream, and a stream for each kind of traffic that runs beside it. An op
(one pass of one chunk on one micro-batch) is a compute task followed by its exposed collectives,
all layers together. Hidden collectives start with it, and must be over before it ends.
"""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jaxsim.arrays import Ragged, classes
from jaxsim.training import periods
from jaxsim.training.costs import PASSES
from jaxsim.training.schedules import BACKWARD, FORWARD, Ops, ops_of
from jaxsim.training.traffic import GATHERS, INLINE, REDUCES, REPLICATES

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


class _Draft:
    """Tasks are added for many ops at once. An array over ops holds NONE where one has no task."""

    def __init__(self, recipe: Recipe, ops: Ops) -> None:
        self.recipe, self.ops = recipe, ops
        self.index = np.arange(len(ops.stage))
        self.none = np.full_like(self.index, NONE)
        self._roles: dict[Role, int] = {}
        self._streams: dict[str, int] = {}
        self._tasks: list[np.ndarray] = []  # role, stream, op, whose place in the stream it takes
        self._edges: list[tuple[np.ndarray, np.ndarray]] = []
        self._count = 0

    def add(
        self,
        role: Role,
        stream: str,
        where: np.ndarray,
        *after: np.ndarray,
        at: np.ndarray | None = None,
    ) -> np.ndarray:
        op, tasks = np.flatnonzero(where), self.none.copy()
        if len(op):
            tasks[op] = self._count + np.arange(len(op))
            self._count += len(op)
            role_id = self._roles.setdefault(role, len(self._roles))
            stream_id = self._streams.setdefault(stream, len(self._streams))
            self._tasks.append(
                np.array(np.broadcast_arrays(role_id, stream_id, op, op if at is None else at[op]))
            )
            self.wait(tasks, *after)
        return tasks

    def add_flows(
        self,
        role: Role,
        flows: list[int],
        stream: str,
        where: np.ndarray,
        *after: np.ndarray,
        at: np.ndarray | None = None,
    ) -> np.ndarray:
        """One task for each flow, in turn; only the first has the delay. Returns the last."""
        last = self.none
        for flow in flows:
            size = role.size.format(kind=self.recipe.flows[flow])
            last = self.add(role._replace(size=size, flow=flow), stream, where, *after, at=at)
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

    def finish(self, window: np.ndarray, gaps: list[tuple[np.ndarray, np.ndarray]]) -> Structure:
        role, stream, op, at = np.concatenate(self._tasks, axis=1)
        stage, stages = self.ops.stage[op], self.recipe.stages
        lane = classes(stream * stages + stage)[1]
        order = np.argsort(lane * len(self.index) + at, kind="stable")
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
        for tasks, which in gaps:
            gap[position[tasks]] = which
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


def _either(preferred: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    return np.where(preferred != NONE, preferred, otherwise)


def _sources(ops: Ops, blocks: int) -> Int[np.ndarray, " ops"]:
    """The op on another stage whose output each op needs."""
    op_of = np.full((3, ops.microbatch.max() + 1, blocks + 1), NONE)
    op_of[ops.phase, ops.microbatch, ops.block] = np.arange(len(ops.block))
    towards = np.select(
        [ops.phase == FORWARD, ops.phase == BACKWARD], [ops.block - 1, ops.block + 1], blocks
    )
    return op_of[ops.phase, ops.microbatch, towards]


class _Passes(NamedTuple):
    work: np.ndarray
    starters: list[np.ndarray]  # the tasks that start with an op
    end: np.ndarray


def _passes(draft: _Draft, gathered: np.ndarray) -> _Passes:
    recipe, phase = draft.recipe, draft.ops.phase
    work, starters, beside = draft.none, [], [gathered]
    for index, name in enumerate((*PASSES, "weights")):
        work = _either(draft.add(Role(name), "compute", phase == index), work)
    end = work
    for index, name in enumerate(PASSES):
        for kind in recipe.hidden:
            role, flows = (
                Role(f"{kind}_{name}_lead", size=f"{kind}_{name}_hidden"),
                draft.flows(kind),
            )
            first = draft.add_flows(role, flows[:1], kind, phase == index)
            rest = draft.add_flows(Role(size=role.size), flows[1:], kind, phase == index)
            starters.append(first)
            beside.append(_either(rest, first))
    # The first exposed collective waits for what ran beside the op; without one, a task does only that.
    exposed = draft.flows(*recipe.exposed)
    for index, name in enumerate(PASSES):
        role = Role(size=f"{{kind}}_{name}_exposed")
        end = _either(draft.add_flows(role, exposed, "compute", phase == index, *beside), end)
    joins = (end == work) & (np.array(beside) != NONE).any(axis=0)
    return _Passes(
        work, [work, *starters], _either(draft.add(Role(), "compute", joins, *beside), end)
    )


def _last_op(draft: _Draft) -> np.ndarray:
    return (draft.ops.stage + 1) * (len(draft.index) // draft.recipe.stages) - 1


def _gathers(draft: _Draft) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The first task of each op's gather, the last that it waits for, and the ends of the rest."""
    recipe, ops, flows = draft.recipe, draft.ops, draft.flows(*GATHERS)
    where = (
        ops.phase <= BACKWARD
        if recipe.zero_stage == 3
        else (ops.phase == FORWARD) & (ops.microbatch == 0)
    )

    def chain(amount: str, where: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        role = Role(size="{kind}", size_of=amount)
        first = draft.add_flows(role, flows[:1], "gather", where)
        return first, _either(draft.add_flows(role, flows[1:], "gather", where), first)

    return *chain("edge" if recipe.dp_overlap else "all", where), *chain(
        "rest", where & recipe.dp_overlap
    )


def _reductions(draft: _Draft, passes: _Passes, inputs: list[np.ndarray]) -> np.ndarray:
    """Reduce each block's gradients. Returns the task that ends each op's reduction."""
    recipe, ops, flows = draft.recipe, draft.ops, draft.flows(*REDUCES)
    where = (ops.phase == ops.phase.max()) & (
        (ops.microbatch == recipe.microbatches - 1) | (recipe.zero_stage >= 2)
    )
    if recipe.dp_overlap:
        # Buckets leave from the end of the first layer's backward pass on.
        lead = (*PASSES, "weights")[ops.phase.max()]
        draft.add_flows(Role(lead, "unit", "{kind}", "rest"), flows, "reduce", where, *inputs)
        return draft.add_flows(
            Role(size="{kind}", size_of="edge"), flows, "reduce", where, passes.end
        )
    if recipe.zero_stage >= 2:
        reduced = draft.add_flows(Role(size="{kind}"), flows, "reduce", where, passes.end)
        for tasks in passes.starters:
            draft.wait(tasks, draft.earlier(reduced))
        return reduced
    return draft.add_flows(Role(size="{kind}"), flows, "reduce", where, passes.end[_last_op(draft)])


def _epilogue(draft: _Draft, end: np.ndarray, reduced: np.ndarray) -> None:
    recipe, stage, last = draft.recipe, draft.ops.stage, draft.index == _last_op(draft)
    # A stage's last op makes its last gradients, so its reduction is the last too.
    role = Role(size="{kind}", size_of="stage")
    done = _either(draft.add_flows(role, draft.flows(*REPLICATES), "compute", last, reduced), end)
    waits = [done[last], reduced[last]]
    if recipe.tied and recipe.stages > 1:
        # The two copies of a tied embedding add up their gradients, round the back of the pipeline.
        ends = [np.full_like(end, tasks[side]) for tasks in waits for side in (0, -1)]
        for kind, sender in ("forward", recipe.stages - 1), ("backward", 0):
            sent = draft.add_flows(
                Role(size="tied", size_of="one"),
                draft.flows(kind),
                kind,
                last & (stage == sender),
                *ends,
            )
            waits.append(sent[last])
    # Clipping needs the norm of all gradients, so every optimiser waits for every stage.
    barrier = draft.add(Role("overhead", "one"), "compute", last & (stage == 0)).max()
    everything = np.concatenate(waits)
    draft.wait(np.full_like(everything, barrier), everything)
    draft.add(Role("optimizer", "stage"), "compute", last, np.full_like(end, barrier))


@functools.lru_cache(64)
def structure_of(recipe: Recipe) -> Structure:
    ops = ops_of(recipe.schedule, recipe.stages, recipe.microbatches, recipe.chunks)
    draft, source = _Draft(recipe, ops), _sources(ops, recipe.stages * recipe.chunks)
    gather, gathered, rest, rest_done = _gathers(draft)
    passes = _passes(draft, rest_done)

    sent = draft.none
    for index, kind in enumerate(PASSES):
        sends = np.isin(draft.index, source) & (ops.phase == index)
        sent = _either(
            draft.add_flows(
                Role(size="send", size_of="one"), draft.flows(kind), kind, sends, passes.end
            ),
            sent,
        )
    # Without a flow to carry it, an op's output arrives at once.
    arrived = np.where(source != NONE, _either(sent, passes.end)[source], NONE)

    free, window, gaps = passes.end, np.zeros((2, 0), int), []
    if recipe.extended:
        for cut, (before, span) in enumerate(
            periods.cuts(ops, source, recipe.schedule, recipe.stages)
        ):
            which = cut * recipe.stages + ops.stage
            last = before & ~np.r_[before[1:] & (np.diff(ops.stage) == 0), False]
            pause = draft.add(Role(), "compute", last)
            free = _either(pause, free)
            crossing = source[(source != NONE) & ~before & before[source]]
            # Later sends of a stream queue behind the first, so only that one waits.
            crossing = np.sort(crossing[sent[crossing] != NONE])
            crossing = crossing[classes(2 * ops.stage[crossing] + ops.phase[crossing])[0]]
            gaps += [(pause[last], which[last]), (sent[crossing], which[crossing])]
            window = np.c_[window, passes.end[span]]

    if recipe.zero_stage < 3 and not recipe.dp_overlap:  # all at once, before a stage begins
        latest = np.full(recipe.stages, NONE)
        latest[ops.stage[gathered != NONE]] = gathered[gathered != NONE]
        gathered = np.where(draft.earlier(draft.index) == NONE, latest[ops.stage], NONE)
    else:  # when overlapped, fetched during the op before
        draft.wait(gather, draft.earlier(free, 2 if recipe.dp_overlap else 1))
    inputs = [draft.earlier(free), arrived, gathered]
    for tasks in *passes.starters, rest:
        draft.wait(tasks, *inputs)
    _epilogue(draft, passes.end, _reductions(draft, passes, inputs))
    return draft.finish(window, gaps)


def inline_kinds(flows: tuple[str, ...], wanted: dict[str, bool]) -> tuple[str, ...]:
    return tuple(kind for kind in INLINE if kind in flows and wanted[kind])
