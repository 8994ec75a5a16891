"""Which kind of trace a path names, if any."""

from jaxsim.formats.options import ReadOptions
from jaxsim.formats.text import FilePath
from jaxsim.workload.graph import Workload


def read_trace(path: FilePath, options: ReadOptions) -> Workload | None:
    """The workload of a trace, or None if the path names none."""
    return None
