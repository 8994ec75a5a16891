"""`jaxsim fit`."""

import json
from typing import Annotated, Any

from typer import Argument, Option

from jaxsim.cli import flags
from jaxsim.cli.startup import cache_compiled_programs


@flags.with_layout
def fit(
    files: Annotated[
        list[str],
        Argument(metavar="FILE...", help="Tables of runs, nccl-tests logs, or task times."),
    ],
    out: Annotated[str | None, flags.text("PROFILE.toml", "Where to write the profile.")] = None,
    plot: Annotated[
        str | None, flags.text("OUT.png", "Draw predicted against measured: png, svg or pdf.")
    ] = None,
    profile: Annotated[
        str | None, flags.text("FILE", "A profile to start from, in place of the defaults.")
    ] = None,
    model: flags.Model = None,
    cluster: flags.Cluster = None,
    gpu: flags.Gpu = None,
    gpus: flags.Gpus = None,
    global_batch: flags.GlobalBatch = None,
    seq_len: flags.SeqLen = None,
    collective: Annotated[
        str | None, flags.text("NAME", "What a log timed, if it does not say.")
    ] = None,
    workload: Annotated[
        str | None, flags.text("FILE", "The workload that task times belong to.")
    ] = None,
    network: Annotated[
        list[str] | None, flags.text("SPEC|FILE", "Their network: one for each file of task times.")
    ] = None,
    mapping: flags.Mapping = None,
    placement: flags.Placement = None,
    routing: flags.Routing = "equal-split",
    seed: Annotated[int, flags.text("N", "Seeds the ECMP hash and the cross-validation.")] = 0,
    per_link: Annotated[
        bool, Option("--per-link", help="Find the links that are slower than their class.")
    ] = False,
    as_json: flags.Json = False,
    **settings: Any,
) -> None:
    """Fit a profile to measurements. Job and layout flags fill in what a table leaves out."""
    from jaxsim.formats.output import check_writable

    for path in filter(None, (out, plot)):
        check_writable(
            path, [*files, model, cluster, workload, mapping, placement, *(network or [])]
        )
    if plot:
        from jaxsim.report.figures import image_format

        image_format(plot)

    from jaxsim.fitting import api
    from jaxsim.report import fit as report

    cache_compiled_programs()
    found = api.fit(
        files,
        profile=profile,
        model=model,
        cluster=cluster,
        gpu=gpu,
        collective=collective,
        workload=workload,
        network=network or [],
        mapping=mapping,
        placement=placement,
        routing=routing,
        seed=seed,
        per_link=per_link,
        gpus=gpus,
        global_batch=global_batch,
        seq_len=seq_len,
        **settings,
    )
    if out:
        found.save(out)
    if plot:
        from jaxsim.report.figures import predicted_against_measured, save

        series = {
            "before": (found.measured, found.before),
            "after, cross-validated": (found.measured, found.held_out),
        }
        save(predicted_against_measured(series), plot)
    print(
        json.dumps(report.as_json(found), indent=2)
        if as_json
        else report.as_text(found, out, per_link)
    )
