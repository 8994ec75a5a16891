"""`jaxsim check`."""

import json
from typing import Annotated, Any

import typer

from jaxsim.cli import flags
from jaxsim.cli.reading import with_reading

Network = Annotated[
    str | None,
    flags.text(
        "SPEC|FILE", "For a workload that takes its world size or its groups from a network."
    ),
]


@with_reading
def check(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="A workload in any format, or a DOT graph.")
    ],
    reading: dict[str, Any],
    network: Network = None,
    model: flags.Model = None,
    seq_len: flags.SeqLen = None,
    as_json: flags.Json = False,
) -> None:
    """Find cycles, loose ends and unmatched collectives in a graph."""
    from jaxsim.checking import api
    from jaxsim.report import check as report

    found = api.check(file, **reading, network=network, model=model, seq_len=seq_len)
    print(json.dumps(report.as_json(found), indent=2) if as_json else report.as_text(found))
    if not found.ok:
        raise typer.Exit(1)
