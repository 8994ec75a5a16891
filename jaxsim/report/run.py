"""The output of `jaxsim run`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxsim.analysis.run_summary import PROBE_JITTER, RunSummary, Spread
from jaxsim.report import replay
from jaxsim.report.text import counted, error_bar, paragraphs, ranges, remarks, table
from jaxsim.units import format_bandwidth, format_bytes, format_time


def _error(summary: RunSummary) -> float | None:
    profile = summary.simulation.profile
    return profile.evidence.error if profile and profile.evidence else None


def _warnings(summary: RunSummary) -> list[str]:
    profile, leaves_node = summary.simulation.profile, summary.class_bytes.get("nic", 0) > 0
    outside = profile.warnings(None, ["tasks", *["nodes"] * leaves_node]) if profile else []
    if summary.jittered_makespan is None:
        return outside
    change = summary.jittered_makespan / summary.makespan - 1
    return [
        *outside,
        f"on {summary.simulation.network.name}, this makespan needs lock-step that a real run may not "
        f"keep. With {PROBE_JITTER:.0%} jitter it is about {format_time(summary.jittered_makespan, 3)} "
        f"({change:+.0%}). Run with --jitter {PROBE_JITTER} to see the spread.",
    ]


def _notes(summary: RunSummary) -> list[str]:
    workload, network = summary.simulation.workload, summary.simulation.network
    notes = [f"{source.name}: {note}" for source in (workload, network) for note in source.notes]
    if workload.hosts_are_nodes and np.array_equal(summary.simulation.placement, workload.host_ids):
        notes.append(f"{workload.name}: Its transfers' ends were taken as nodes of the topology.")
    return notes


def _spread_json(spread: Spread) -> dict[str, Any]:
    names = "min_s", "p5_s", "median_s", "p95_s", "max_s"
    return {
        "sigma": spread.jitter,
        "samples": len(spread.makespans),
        "seed": spread.seed,
        "noiseless_s": spread.noiseless,
        **dict(
            zip(names, np.percentile(spread.makespans, [0, 5, 50, 95, 100]).tolist(), strict=True)
        ),
    }


def _network_json(summary: RunSummary) -> dict[str, Any]:
    simulation = summary.simulation
    hosts = map(str, simulation.workload.host_ids.tolist())
    return {
        "makespan_s": summary.makespan,
        "tasks": simulation.workload.tasks,
        "transfers": simulation.workload.transfers,
        "hosts": simulation.workload.hosts,
        "bytes": round(simulation.workload.bytes),
        "network": simulation.network.name,
        "free_network_makespan_s": summary.free_makespan,
        "network_cost_s": summary.network_cost,
        "bytes_by_link_class": {name: round(size) for name, size in summary.class_bytes.items()},
        "busiest_links": [
            {
                "link": load.link,
                "name": load.name,
                "class": load.link_class,
                "bytes": round(load.bytes),
                "utilisation": load.utilisation,
                "alike": load.alike,
            }
            for load in summary.busiest
        ],
        "placement": dict(zip(hosts, simulation.placement.tolist(), strict=True)),
        "jitter": summary.spread and _spread_json(summary.spread),
        **replay.keys(summary),
        "relative_error": _error(summary),
        "warnings": _warnings(summary),
        "notes": _notes(summary),
    }


def as_json(summaries: Sequence[RunSummary]) -> dict[str, Any]:
    """The first network's figures; with several networks, those of all under `compared`."""
    each = [_network_json(summary) for summary in summaries]
    return each[0] | ({"compared": each} if len(each) > 1 else {})


def _cost_share(summary: RunSummary) -> str:
    return f"{summary.network_cost / (summary.makespan or 1):.1%}"


def _facts(summary: RunSummary) -> list[str]:
    workload, network = summary.simulation.workload, summary.simulation.network
    sizes = (
        counted(workload.tasks, "task"),
        counted(workload.transfers, "transfer"),
        format_bytes(workload.bytes),
        counted(workload.hosts, "host"),
    )
    rows = [("Makespan", format_time(summary.makespan, 6))]
    if spread := summary.spread:
        low, high = map(format_time, np.percentile(spread.makespans, [5, 95]))
        rows[0] = (
            "Makespan",
            f"{rows[0][1]}, the median of {counted(len(spread.makespans), 'sample')}",
        )
        noiseless = format_time(spread.noiseless)
        rows.append(
            (
                f"Jitter {100 * spread.jitter:g}%",
                f"{low} to {high} (5th to 95th percentile); {noiseless} without",
            )
        )
    if (error := _error(summary)) is not None:
        rows.append(("Error bar", error_bar(summary.makespan, error).strip()))
    cost = f"{format_time(summary.network_cost)}, {_cost_share(summary)} of the makespan"
    nodes = ranges(summary.simulation.placement.tolist())
    carried = [f"{name} {format_bytes(size)}" for name, size in summary.class_bytes.items()]
    rows += [
        ("Network cost", f"{cost} ({format_time(summary.free_makespan)} on a free network)"),
        ("Workload", f"{workload.name}: {', '.join(sizes)}"),
        (
            "Network",
            f"{network.name}: {counted(network.hosts, 'host')}, {counted(network.links, 'link')}",
        ),
        ("Placement", f"hosts {ranges(workload.host_ids.tolist())} on nodes {nodes}"),
        ("Link bytes", ", ".join(carried) or "none"),
    ]
    return table(rows, "<<")


def _links(summary: RunSummary) -> list[str]:
    rows = [
        (
            load.name + (f" (and {load.alike:,} alike)" if load.alike else ""),
            load.link_class,
            format_bandwidth(load.bandwidth),
            format_bytes(load.bytes),
            f"{load.utilisation:.1%}",
        )
        for load in summary.busiest
    ]
    return (
        table([("Busiest links", "class", "bandwidth", "carried", "used"), *rows], "<<>>>")
        if rows
        else []
    )


def _comparison(summaries: Sequence[RunSummary]) -> list[str]:
    rows = [
        (
            summary.simulation.network.name,
            format_time(summary.makespan, 6),
            f"{summary.makespan / summaries[0].makespan:.2f}x" if summaries[0].makespan else "-",
            _cost_share(summary),
        )
        for summary in summaries
    ]
    return table([("Comparison", "makespan", "of the first", "network cost"), *rows], "<>>>")


def as_text(summaries: Sequence[RunSummary]) -> str:
    notes = dict.fromkeys(note for summary in summaries for note in _notes(summary))
    return paragraphs(
        *(
            block
            for summary in summaries
            for block in (_facts(summary), replay.lines(summary), _links(summary))
        ),
        _comparison(summaries) if len(summaries) > 1 else [],
        remarks("Note", notes),
        remarks("Warning", (warning for summary in summaries for warning in _warnings(summary))),
    )
