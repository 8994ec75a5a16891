"""What `jaxsim run` adds for a trace."""

from typing import Any

from jaxsim.analysis.run_summary import RunSummary


def lines(summary: RunSummary) -> list[str]:
    return []


def keys(summary: RunSummary) -> dict[str, Any]:
    return {}
