"""Which task of a step waits for which. It depends on no cost, so many layouts share one.

Each stage has a compute stream, and a stream for each kind of traffic that runs beside it. An op
(one pass of one chunk on one micro-batch) is a compute task followed by its exposed collectives,
all layers together. Hidden collectives start with it, and must be over before it ends.
"""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jaxsim.arrays import classes
from jaxsim.training import periods
from jaxsim.training.costs import PASSES
from jaxsim.training.draft import NONE, Draft, Pause, Recipe, Role, Structure
from jaxsim.training.schedules import BACKWARD, FORWARD, Ops, ops_of
from jaxsim.training.traffic import GATHERS, INLINE, REDUCES, REPLICATES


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


def _passes(draft: Draft, gathered: np.ndarray) -> _Passes:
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


def _last_of_each_stage(ops: Ops, among: np.ndarray) -> np.ndarray:
    op = np.flatnonzero(among)
    return op[np.diff(ops.stage[op], append=-1) != 0]


def _last_op(draft: Draft) -> np.ndarray:
    return (draft.ops.stage + 1) * (len(draft.index) // draft.recipe.stages) - 1


def _gathers(draft: Draft) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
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


def _reductions(draft: Draft, passes: _Passes, inputs: list[np.ndarray]) -> np.ndarray:
    """Reduce each block's gradients. Returns the task that ends each op's reduction."""
    recipe, ops, flows = draft.recipe, draft.ops, draft.flows(*REDUCES)
    where = (ops.phase == ops.phase.max()) & (
        (ops.microbatch == recipe.microbatches - 1) | (recipe.zero_stage >= 2)
    )
    if recipe.dp_overlap:
        # Buckets leave from the end of the first layer's backward pass on.
        lead = (*PASSES, "weights")[ops.phase.max()]
        draft.add_flows(Role(lead, "unit", "{kind}", "rest"), flows, "reduce", where, *inputs)
        role = Role(size="{kind}", size_of="edge")
        reduced = draft.add_flows(role, flows, "reduce", where, passes.end)
        if recipe.zero_stage >= 2:
            # Whole gradients wait in buffers until they are reduced, so compute cannot run far ahead.
            op, overdue = np.flatnonzero(where), draft.none.copy()
            overdue[op[2:]] = np.where(
                ops.stage[op[2:]] == ops.stage[op[:-2]], reduced[op[:-2]], NONE
            )
            for tasks in passes.starters:
                draft.wait(tasks, overdue)
        return reduced
    if recipe.zero_stage >= 2:
        reduced = draft.add_flows(Role(size="{kind}"), flows, "reduce", where, passes.end)
        for tasks in passes.starters:
            draft.wait(tasks, draft.earlier(reduced))
        return reduced
    return draft.add_flows(Role(size="{kind}"), flows, "reduce", where, passes.end[_last_op(draft)])


def _epilogue(draft: Draft, end: np.ndarray, reduced: np.ndarray) -> None:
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


def _reduction_pause(draft: Draft, before: np.ndarray, reduced: np.ndarray) -> Pause:
    """Reductions of every micro-batch pause too, or they would catch up for free."""
    ops = draft.ops
    if draft.recipe.dp_overlap:
        last = _last_of_each_stage(ops, before & (reduced != NONE))
    else:  # any but the last op's is over before the pause
        last = _last_of_each_stage(ops, before)
        last = last[reduced[last] != NONE]
    span = periods.span(ops, int(ops.phase.max()), draft.recipe.stages)
    return Pause(reduced[last], ops.stage[last], reduced[span])


@functools.lru_cache(64)
def structure_of(recipe: Recipe) -> Structure:
    ops = ops_of(recipe.schedule, recipe.stages, recipe.microbatches, recipe.chunks)
    draft, source = Draft(recipe, ops), _sources(ops, recipe.stages * recipe.chunks)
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

    cuts = periods.cuts(ops, source, recipe.schedule, recipe.stages) if recipe.extended else []
    free, pauses = passes.end, []
    for before, span in cuts:
        last = _last_of_each_stage(ops, before)
        pause = draft.add(Role(), "compute", np.isin(draft.index, last))
        free = _either(pause, free)
        # Later sends of a stream queue behind the first that crosses the cut, so only it waits.
        receiver = np.flatnonzero(
            (source != NONE) & ~before & before[source] & (sent[source] != NONE)
        )
        receiver = receiver[classes(2 * ops.stage[receiver] + ops.phase[receiver])[0]]
        tasks = np.r_[pause[last], sent[source[receiver]]]
        pauses.append(Pause(tasks, ops.stage[np.r_[last, receiver]], passes.end[span]))

    if recipe.zero_stage < 3 and not recipe.dp_overlap:  # all at once, before a stage begins
        latest = np.full(recipe.stages, NONE)
        latest[ops.stage[gathered != NONE]] = gathered[gathered != NONE]
        gathered = np.where(draft.earlier(draft.index) == NONE, latest[ops.stage], NONE)
    else:  # when overlapped, fetched during the op before
        draft.wait(gather, draft.earlier(free, 2 if recipe.dp_overlap else 1))
    inputs = [draft.earlier(free), arrived, gathered]
    for tasks in *passes.starters, rest:
        draft.wait(tasks, *inputs)
    reduced = _reductions(draft, passes, inputs)
    if cuts and recipe.zero_stage >= 2 and reduced.max() != NONE:
        pauses.append(_reduction_pause(draft, cuts[-1][0], reduced))
    _epilogue(draft, passes.end, reduced)
    return draft.finish(pauses)


def inline_kinds(flows: tuple[str, ...], wanted: dict[str, bool]) -> tuple[str, ...]:
    return tuple(kind for kind in INLINE if kind in flows and wanted[kind])
