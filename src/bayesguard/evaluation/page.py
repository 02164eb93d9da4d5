"""Render a report's summary as HTML, with the template page.html."""

from __future__ import annotations

import base64
import io
from collections.abc import Mapping, Sequence
from itertools import cycle

import matplotlib
from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from bayesguard.evaluation.summary import (
    RATE_TITLES,
    SCENARIO_TITLES,
    ModelSummary,
    ReportSummary,
    get_display_name,
)
from bayesguard.evaluation.text_edits import get_operator_title
from bayesguard.evaluation.text_markup import render_segments, render_text

MODEL_COLOURS = ("#c2410c", "#1d4ed8", "#047857", "#7e22ce", "#a16207", "#475569")
BUDGET_UNITS = {
    "edits": "edits",
    "l1": "L1 distance",
    "l2": "L2 distance",
    "linf": "largest change in a column",
}


def render_page(summary: ReportSummary, verdicts: Sequence[str]) -> str:
    """Return the report as one HTML document, with every name and value escaped.

    Parameters
    ----------
    summary : ReportSummary
        Its keys become variables of the template.
    verdicts : sequence of str
        One paragraph for each model, in the order of `summary["models"]`.
    """
    environment = Environment(
        loader=PackageLoader("bayesguard.evaluation", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": "{:.1%}".format,
        "format_value": _format_value,
        "render_text": render_text,
        "render_segments": render_segments,
        "operator_title": get_operator_title,
    }
    budget_unit = BUDGET_UNITS[str(summary["threat"]["stated"].get("norm", "edits"))]
    models = {
        get_display_name(summary, name): model_summary for name, model_summary in summary["models"].items()
    }
    return environment.get_template("page.html").render(
        summary,
        models=models,
        verdicts=verdicts,
        chart=_plot_security_curves(models, budget_unit),
        budget_unit=budget_unit,
        scenario_titles=SCENARIO_TITLES,
        rate_titles=RATE_TITLES,
        model_colours=MODEL_COLOURS,
    )


def _format_value(value: object) -> str:
    """Format a cell of the user's table or a setting of the threat."""
    if value is None:
        return "missing"
    return f"{value:.8g}" if isinstance(value, float) else str(value)


# Model names must not be parsed as mathematics, and the SVG's element IDs must be reproducible.
@matplotlib.rc_context({"text.parse_math": False, "svg.hashsalt": "bayesguard"})
def _plot_security_curves(models: Mapping[str, ModelSummary], budget_unit: str) -> str:
    """Return an SVG file in Base64 of recall against budget, shaded down to the proved recall."""
    figure = Figure(figsize=(6, 3.2), layout="constrained")
    axes = figure.subplots()
    lines = []
    for model_summary, colour in zip(models.values(), cycle(MODEL_COLOURS)):
        curve = model_summary["curve"]
        lines += axes.plot(
            curve["budget"], curve["found"], color=colour, marker="o", markersize=3, clip_on=False
        )
        if any(curve["proved"][1:]):
            axes.fill_between(
                curve["budget"], curve["proved"], curve["found"], color=colour, alpha=0.15, linewidth=0
            )
    axes.set(xlabel=f"Attacker's budget ({budget_unit})", ylabel=RATE_TITLES["recall"], ylim=(0, 1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=budget_unit == "edits"))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(lines, list(models), frameon=False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return base64.b64encode(buffer.getvalue()).decode()
