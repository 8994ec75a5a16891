"""The one place that tells formats apart, by their content."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path

from jaxsim.errors import JaxsimError, one_of
from jaxsim.formats.flow_dag import parse_flow_dag
from jaxsim.formats.flow_records import is_flow_dag
from jaxsim.formats.host_maps import read_mapping
from jaxsim.formats.ns3_topology import parse_ns3_topology
from jaxsim.formats.text import FilePath, read_text
from jaxsim.network.spec import from_spec, looks_like_spec
from jaxsim.network.topology import Network
from jaxsim.workload.graph import Workload

_EXAMPLE = "example:"


def _example(name: str) -> Path:
    files = {
        file.stem: file for file in sorted((Path(__file__).parents[1] / "examples").glob("*.txt"))
    }
    return files[one_of(name, files, "example")]


def read_workload(
    path: FilePath, *, mapping: FilePath | Mapping[int, int] | None = None
) -> Workload:
    """The workload in a file, or the packaged one named `example:NAME`.

    `mapping` gives each vertex of a flow DAG its host. Without it, hosts are recovered from the
    graph.
    """
    name = os.fspath(path)
    if name.startswith(_EXAMPLE) and not os.path.exists(name):
        workload = read_workload(_example(name.removeprefix(_EXAMPLE)), mapping=mapping)
        return dataclasses.replace(workload, name=name)
    text = read_text(path)
    if not is_flow_dag(text):
        raise JaxsimError(
            "the file is not a workload in a known format: it has no record.",
            "give a flow DAG, whose records have src=, dst= and depend_flow=.",
            path,
        )
    hosts = mapping if mapping is None or isinstance(mapping, Mapping) else read_mapping(mapping)
    return parse_flow_dag(text, path, hosts)


def read_network(source: FilePath, *, hosts: int | None = None) -> Network:
    """The network in a topology file, or the one that a spec such as `star:100Gbps` describes.

    `hosts` is the size of a spec that gives none.
    """
    if isinstance(source, str) and looks_like_spec(source) and not os.path.isfile(source):
        return from_spec(source, hosts)
    return parse_ns3_topology(read_text(source), source)
