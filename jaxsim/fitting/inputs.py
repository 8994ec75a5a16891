"""Measurement files, told apart by their content and turned into sources to fit."""

import collections
import dataclasses
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxsim.errors import JaxsimError
from jaxsim.fitting.collectives import CollectiveTimes, timed_collectives
from jaxsim.fitting.runs import RunTimes, measured_runs
from jaxsim.fitting.solver import Source
from jaxsim.fitting.task_times import TaskTimes
from jaxsim.formats import run_table, task_times
from jaxsim.formats.detect import read_network
from jaxsim.formats.nccl_log import is_nccl_log, parse_nccl_log
from jaxsim.formats.run_table import Given
from jaxsim.formats.tables import Table, parse_table
from jaxsim.formats.text import FilePath, read_text
from jaxsim.network.topology import Network
from jaxsim.searching.runs import Run
from jaxsim.specs.hardware import Gpu
from jaxsim.specs.profile import Profile
from jaxsim.training.prediction import coverage
from jaxsim.workload.graph import Workload


class Traced(NamedTuple):
    """What files of task times were measured on."""

    workload: Workload | None
    networks: Sequence[Network | FilePath]
    placing: dict[str, Any]  # arguments of `prepare`


class Measurements(NamedTuple):
    sources: list[Source]
    base: Profile
    gpus: list[str]
    covers: list[str]
    runs: list[tuple[Run, bool]]  # and whether each finished
    notes: list[str]


def _task_sources(tables: list[Table], traced: Traced, base: Profile) -> list[TaskTimes]:
    workload, networks, placing = traced
    if workload is None or len(networks) not in (1, len(tables)):
        cause = (
            f"task times need their workload, and a network for each of the {len(tables)} files."
        )
        raise JaxsimError(
            cause, "give --workload, and one --network per file, in order.", tables[0].path
        )
    read = [
        each if isinstance(each, Network) else read_network(each, hosts=workload.hosts)
        for each in networks
    ]
    return [
        TaskTimes(
            table.path,
            workload,
            read[index % len(read)],
            task_times.task_times(table, workload),
            base,
            **placing,
        )
        for index, table in enumerate(tables)
    ]


def _base(profile: Profile | None, gpus: list[Gpu], given: Given) -> Profile:
    """Where the fit starts: the defaults of the commonest GPU, or for task times alone, ideal links."""
    if profile is not None:
        return dataclasses.replace(profile, evidence=None)
    if gpus:
        return Profile.default(collections.Counter(gpus).most_common(1)[0][0])
    return Profile.ideal(Profile.default(given.cluster.gpu) if given.cluster else Profile())


def read_measurements(
    files: Sequence[FilePath],
    given: Given,
    traced: Traced,
    collective: str | None,
    profile: Profile | None,
) -> Measurements:
    notes, timed, traces, finished, runs = list[str](), [], [], [], []
    for path in files:
        text = read_text(path)
        if is_nccl_log(text):
            timed += timed_collectives(
                parse_nccl_log(text, path),
                path,
                given.cluster,
                given.values.get("gpus"),
                collective,
                notes,
            )
            continue
        table = parse_table(text, path, (*run_table.COLUMNS, *task_times.COLUMNS))
        if {"start_s", "finish_s"} & table.columns.keys():
            traces.append(table)
            continue
        found = measured_runs(table, given, profile)
        finished.append(
            [
                (run.job, seconds, f"{os.fspath(path)}:{run.row.line}")
                for run, seconds in found.finished
            ]
        )
        runs += [(run, True) for run, _ in found.finished] + [
            (run, False) for run in found.out_of_memory if run.job
        ]
        notes += [
            f"left out {run.problem.file}:{run.row.line}: {run.problem.cause}"
            for run in found.left_out
            if run.problem
        ]
        notes += [
            f"{os.fspath(path)}: {text}."
            for text in dict.fromkeys(text for run, _ in found.finished for text in run.assumed)
        ]

    jobs = [job for rows in finished for job, _, _ in rows]
    gpus = [each.cluster.gpu for each in (*jobs, *timed)]
    base, covers = _base(profile, gpus, given), {need for job in jobs for need in coverage(job)}
    sources: list[Source] = []
    if jobs:
        columns: Any = map(list, zip(*(row for rows in finished for row in rows), strict=True))
        sources.append(RunTimes(*columns, base=base))
    if timed:
        sources.append(CollectiveTimes(timed, base))
        covers |= {"tasks", *("nodes" for each in timed if each.gpus > each.cluster.gpus_per_node)}
    if traces:
        sources += (pinned := _task_sources(traces, traced, base))
        covers |= {
            "tasks",
            *(
                "nodes"
                for each in pinned
                if each.simulation.link_bytes()[each.simulation.network.link_class > 0].any()
            ),
        }
    if not sum(len(source.measured) for source in sources):
        raise JaxsimError(
            "there is nothing to fit.", "give a table of runs, an nccl-tests log or task times."
        )
    if len({gpu.family for gpu in gpus}) > 1:
        notes.append(
            "the measurements are from several kinds of GPU; a profile for each would be more exact."
        )
    return Measurements(
        sources,
        base,
        sorted({gpu.name for gpu in gpus}),
        sorted(covers),
        runs,
        list(dict.fromkeys(notes)),
    )
