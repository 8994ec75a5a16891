"""The one place that tells workload formats apart, by their content."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path

from jaxsim.errors import JaxsimError, one_of
from jaxsim.formats.flow_dag import parse_flow_dag
from jaxsim.formats.flow_records import is_flow_dag
from jaxsim.formats.host_maps import read_mapping
from jaxsim.formats.network_files import read_network
from jaxsim.formats.options import ReadOptions
from jaxsim.formats.text import FilePath, read_text
from jaxsim.network.topology import Network
from jaxsim.specs.hardware import Cluster
from jaxsim.specs.model import Model
from jaxsim.workload.graph import Workload

__all__ = ["read_network", "read_workload"]

_EXAMPLE = "example:"


def _example(name: str) -> Path:
    files = {
        file.stem: file for file in sorted((Path(__file__).parents[1] / "examples").glob("*.txt"))
    }
    return files[one_of(name, files, "example")]


def _read(path: FilePath, options: ReadOptions) -> Workload:
    try:
        from jaxsim.formats.traces import read_trace
    except ImportError:
        try:
            from jaxsim.formats.traces.detect import read_trace
        except ImportError:
            read_trace = None
    if read_trace and (trace := read_trace(path, options)) is not None:
        return trace
    text = read_text(path)
    try:
        from jaxsim.formats.dot import is_dot, parse_dot_workload
    except ImportError:
        pass
    else:
        if is_dot(text):
            return parse_dot_workload(text, path, options)
    if not is_flow_dag(text):
        raise JaxsimError(
            "the file is not a workload in a known format: it has no record.",
            "give a flow DAG, whose records have src=, dst= and depend_flow=.",
            path,
        )
    options.allow("a flow DAG", path, "mapping")
    mapping = options.mapping
    hosts = mapping if mapping is None or isinstance(mapping, Mapping) else read_mapping(mapping)
    return parse_flow_dag(text, path, hosts)


def read_workload(
    path: FilePath,
    *,
    mapping: FilePath | Mapping[int, int] | None = None,
    ranks: int | None = None,
    system: FilePath | None = None,
    iterations: int | None = None,
    traced_network: FilePath | Network | None = None,
    model: FilePath | Model | None = None,
    seq_len: int | None = None,
    network: FilePath | Network | Cluster | None = None,
) -> Workload:
    """The workload in a file of any known format, or the packaged one named `example:NAME`.

    `mapping` gives each vertex of a flow DAG its host. `ranks` is the world size, `system` an
    ASTRA-sim system file, and `traced_network` the network on which a trace was recorded. `model`
    and `seq_len` size a layer graph. An option that the format has no use for is refused.
    `network` is where the workload will run: formats that leave their world size or the layout of
    their collectives open take them from it.
    """
    options = ReadOptions(
        mapping, ranks, system, iterations, traced_network, model, seq_len, network
    )
    name = os.fspath(path)
    if name.startswith(_EXAMPLE) and not os.path.exists(name):
        return dataclasses.replace(_read(_example(name.removeprefix(_EXAMPLE)), options), name=name)
    return _read(path, options)
