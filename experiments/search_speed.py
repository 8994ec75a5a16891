"""How fast `predict`, `search` and `fit` are, on two cores: `python -m experiments.search_speed`."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import jaxsim
from experiments import simgrid
from experiments.measure import flags_of, hardware, in_new_process, peak_mib, print_row, timed
from jaxsim.searching.search import peak_memories
from jaxsim.searching.space import enumerate_space
from jaxsim.simulation.packing import Laid
from jaxsim.training import runner, schedules, structure, traffic
from jaxsim.training.memory import usable_bytes
from jaxsim.training.step import Step
from jaxsim.training.timing import costs_of
from jaxsim.units import format_time

CORES = 2
SAMPLE = 200
RUNS = Path("../shared/measurements/vtrain_multi_node.csv")
GPT3 = {
    "model": "gpt3-175b",
    "cluster": "dgx-a100",
    "gpus": 1024,
    "global_batch": 1536,
    "seq_len": 2048,
}
LLAMA = {
    "model": "llama3-405b",
    "cluster": "dgx-h100",
    "gpus": 16384,
    "global_batch": 2048,
    "seq_len": 8192,
    "tp": 8,
    "pp": 16,
}

Rows = list[tuple[str, str, str]]


def command_seconds(command: str, options: dict, *files: Path) -> list[str]:
    """The whole command with no compiled program on disk, then with them."""
    with tempfile.TemporaryDirectory() as cache:
        environment, times = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}, []
        for _ in range(2):
            began = time.perf_counter()
            subprocess.run(
                [sys.executable, "-m", "jaxsim", command, *files, *flags_of(options)],
                env=environment,
                check=True,
                capture_output=True,
            )
            times.append(format_time(time.perf_counter() - began, 3))
    return times


def searching() -> Rows:
    def from_nothing() -> list[jaxsim.Search]:
        for cache in (
            traffic.fabric_of,
            structure.structure_of,
            schedules.ops_of,
            schedules.in_flight,
        ):
            cache.cache_clear()
        return [jaxsim.search(**GPT3)]

    cold, cached = command_seconds("search", GPT3)
    _, seconds, (result,) = timed(from_nothing)
    sizes = f"{result.candidates:,}; {result.feasible:,}; {result.simulated:,}"
    return [
        ("search, GPT-3 175B on 1,024 A100s: layouts; that fit; simulated", sizes, ""),
        ("the command, cold", cold, "30 s"),
        ("the command, with compiled programs on disk", cached, ""),
        (
            "the function, compiled, building its routes and graphs anew",
            format_time(seconds, 3),
            "5 s",
        ),
        ("fitting layouts settled a second", f"{result.feasible / seconds:,.0f}", "2,000"),
        ("compiled shapes", str(runner._times.shapes), "12"),
        ("peak memory", f"{peak_mib():,.0f} MiB", "4 GiB"),
    ]


def predicting() -> Rows:
    rows = []
    for vpp in 1, 8:
        job = LLAMA | {"vpp": vpp}
        cold, cached = command_seconds("predict", job)
        compiled = timed(lambda job=job: jaxsim.predict(**job).step_time).best
        rows += [
            (f"predict, Llama 3 405B on 16,384 H100s, vpp {vpp}: the command, cold", cold, "5 s"),
            ("the command, with compiled programs on disk", cached, ""),
            ("the function, compiled", format_time(compiled, 3), "100 ms"),
        ]
    long = [
        timed(lambda m=m: jaxsim.predict(**LLAMA | {"global_batch": 128 * m}).step_time).best
        for m in (512, 32768)
    ]
    return [
        *rows,
        (
            "the function with 512; with 32,768 micro-batches",
            "; ".join(format_time(t, 3) for t in long),
            "equal",
        ),
    ]


def sampled_steps(count: int) -> list[tuple[Step, runner.Tables]]:
    """Of a seeded sample of the layouts that fit, those that are simulated whole."""
    model, cluster = jaxsim.read_model(GPT3["model"]), jaxsim.read_cluster(GPT3["cluster"])
    space = enumerate_space(model, cluster, GPT3["gpus"], GPT3["global_batch"], GPT3["seq_len"], {})
    feasible = np.flatnonzero(peak_memories(space) <= usable_bytes(cluster.gpu))
    jobs = [
        space.job(index)
        for index in np.random.default_rng(0).choice(feasible, count, replace=False)
    ]
    profile = jaxsim.Profile.default(cluster.gpu)
    costs = costs_of(np, jobs, profile)
    steps = [Step(job, costs.calls, row) for row, job in enumerate(jobs)]
    return [
        (step, step.tables(np, own, profile))
        for step, own in zip(steps, costs.stacked(np), strict=True)
        if not step.recipe.extended
    ]


def _step_time(step: Step, tables: runner.Tables, size: np.ndarray) -> float:
    return runner.step_times([(step.packed, tables._replace(size=size))])[0]


def unpruned() -> Rows:
    ready = sampled_steps(SAMPLE)
    ours = timed(
        lambda: runner.step_times((step.packed, tables) for step, tables in ready), least=2
    )
    rows = [
        (
            f"unpruned, {len(ready)} of those layouts: simulated a second",
            f"{len(ready) / ours.best:.0f}",
            "",
        )
    ]
    peers = []
    try:
        for step, tables in ready:
            graph, tasks = step.structure, np.arange(len(step.structure.lane))
            laid, slot = (
                Laid(tasks, graph.lane, graph.route, graph.deps, step.traffic.bundles.shares),
                step.packed.slot[tasks],
            )
            peers.append(
                simgrid.run(laid, tables.delay[slot], tables.size[slot], tables.bandwidth, 2)
            )
    except simgrid.NoPeerError as reason:
        return [*rows, ("SimGrid", f"skipped: {reason}", "")]
    gaps = np.abs(np.array([peer.makespan for peer in peers]) / ours.value - 1)
    if np.median(gaps) > simgrid.AGREEMENT:
        raise SystemExit(f"SimGrid's step times differ by {np.median(gaps):.1e}")
    for index, ((step, tables), gap) in enumerate(zip(ready, gaps, strict=True)):
        rerun = partial(_step_time, step, tables)
        simgrid.check_agreement(f"layout {index}", gap, rerun, tables.size)
    seconds = sum(peer.seconds for peer in peers)
    return [
        *rows,
        (
            "SimGrid, one by one on one core, on the same folded graphs",
            f"{len(ready) / seconds:.0f}",
            "",
        ),
        ("ratio", f"{seconds / ours.best:.1f}x", "10x"),
        (
            "step times differ by: median; most",
            f"{np.median(gaps):.0e}; {simgrid.format_gap(gaps.max())}",
            "",
        ),
    ]


def fitting() -> Rows:
    if not RUNS.exists():
        return [("fit", f"skipped: {RUNS} is absent", "")]
    return [
        (
            "fit, vTrain's 109 multi-node runs: the command, cold",
            command_seconds("fit", {}, RUNS)[0],
            "120 s",
        )
    ]


def main() -> None:
    print(in_new_process(CORES, hardware), end="\n\n")
    print_row(["work", "measured", "target"], header=True)
    for part in searching, predicting, fitting, unpruned:
        for row in in_new_process(CORES, part):
            print_row(row)


if __name__ == "__main__":
    main()
