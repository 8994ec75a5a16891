"""The report of a fit."""

import numpy as np
from matplotlib.figure import Figure

from jaxsim.fitting.result import Fit
from jaxsim.report import fit as summary
from jaxsim.report.figures import predicted_against_measured
from jaxsim.report.page import MOST_ROWS, Page, Section
from jaxsim.report.text import Grid, counted, shortened


def fit_figure(fit: Fit) -> Figure:
    series = {
        "before": (fit.measured, fit.before),
        "after, cross-validated": (fit.measured, fit.held_out),
    }
    return predicted_against_measured(series)


def fit_page(fit: Fit) -> Page:
    times = np.column_stack([fit.measured, fit.before, fit.predicted, fit.held_out])
    rows = [
        (
            shortened(fit.labels[row]),
            *(f"{seconds:.4g}" for seconds in times[row]),
            f"{fit.predicted[row] / fit.measured[row] - 1:+.1%}",
        )
        for row in summary.worst_rows(fit, MOST_ROWS)
    ]
    header = "row", "measured (s)", "before (s)", "after (s)", "cross-validated (s)", "error after"
    shown = "All" if len(rows) == len(times) else f"The worst {len(rows):,}"
    return Page(
        "A profile fitted to measurements",
        counted(len(times), "measurement"),
        {
            "Mean error before": f"{fit.error_before:.1%}",
            "After": f"{fit.error_after:.1%}",
            "Cross-validated": f"{fit.error_cross_validated:.1%}",
        },
        [
            Section(
                "predicted_against_measured",
                "Predicted against measured",
                "A cross-validated prediction comes from a fit that left its measurement out.",
                fit_figure(fit),
            ),
            Section("parameters", "Parameters", "", grids=[summary.parameter_grid(fit)]),
            Section(
                "measurements",
                "Measurements",
                f"{shown}, by their error. Click a heading to sort.",
                grids=[Grid(header, rows, "<>>>>>")],
                sortable=True,
            ),
        ],
        [*summary.slow_links(fit), *fit.notes],
    )
