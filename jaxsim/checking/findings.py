"""What `check` returns."""

import dataclasses

from jaxsim.errors import GraphError

ERROR, WARNING = "error", "warning"


@dataclasses.dataclass(frozen=True)
class Finding:
    kind: str
    nodes: list[str]  # as the file names them
    message: str
    line: int | None = None
    severity: str = ERROR

    @classmethod
    def of(cls, error: GraphError) -> "Finding":
        fix = f" {error.fix[:1].upper()}{error.fix[1:]}" if error.fix else ""
        return cls(error.kind, error.nodes, error.cause + fix, error.line)


@dataclasses.dataclass(frozen=True)
class Check:
    """What is wrong with a file. `notes` say what was assumed or passed over."""

    name: str
    findings: list[Finding]
    nodes: int | None = None  # unknown if a finding stopped the reader
    edges: int | None = None
    notes: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return all(finding.severity != ERROR for finding in self.findings)
