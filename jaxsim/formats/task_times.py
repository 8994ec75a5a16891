"""The table of when each task started and finished."""

import csv

import numpy as np
from jaxtyping import Float

from jaxsim.errors import printable
from jaxsim.formats.output import inert_cell, written_whole
from jaxsim.formats.text import FilePath
from jaxsim.workload.graph import NO_TRAFFIC, Workload


def write_task_times(
    path: FilePath,
    workload: Workload,
    start: Float[np.ndarray, " tasks"],
    finish: Float[np.ndarray, " tasks"],
) -> None:
    patterns, host_ids = workload.patterns, workload.host_ids
    is_pair = (np.diff(patterns.start) == 1).tolist()
    receiver = host_ids[patterns.dst[patterns.start[:-1]]].tolist()

    def traffic(pattern: int) -> tuple[str, object]:
        if pattern == NO_TRAFFIC:
            return "compute", ""
        return ("transfer", receiver[pattern]) if is_pair[pattern] else ("collective", "")

    columns = workload.ids, start, finish, host_ids[workload.host], workload.size, workload.pattern
    rows = zip(*(column.tolist() for column in columns), workload.names, strict=True)
    with written_whole(path) as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["id", "start_s", "finish_s", "kind", "host", "to_host", "bytes", "name"])
        for task, started, finished, host, size, pattern, name in rows:
            kind, to_host = traffic(pattern)
            writer.writerow(
                [task, started, finished, kind, host, to_host, size, inert_cell(printable(name))]
            )
