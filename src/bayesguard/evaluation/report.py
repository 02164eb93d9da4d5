"""`Report`: the result of `evaluate`, as data, text, JSON and HTML."""

from __future__ import annotations

import html
import json
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from bayesguard.attacks.result import AttackResult
from bayesguard.evaluation.summary import (
    RATE_TITLES,
    SCENARIO_TITLES,
    ModelSummary,
    ReportSummary,
    ScenarioMetrics,
    get_display_name,
)
from bayesguard.evaluation.verdicts import format_fixed_rate_comparison, format_verdict


@dataclass(repr=False, eq=False)
class Report:
    """The metrics of one or more models without and under attack. `evaluate` creates it.

    `report[name]` is the `ModelSummary` of one model. Printing a report shows `to_text()`, and a notebook
    displays `to_html()`.

    Parameters
    ----------
    summary : ReportSummary
        All results as plain data, with the keys of report.json.
    attacks : dict of str to AttackResult
        The adaptive attack on each model, by name.
    """

    summary: ReportSummary
    attacks: dict[str, AttackResult]

    def __getitem__(self, model: str) -> ModelSummary:
        """Return the results of one model.

        Parameters
        ----------
        model : str
            Its name in the `models` argument of `evaluate`.

        Returns
        -------
        ModelSummary

        Raises
        ------
        KeyError
            If no model has that name.
        """
        if model not in self.summary["models"]:
            raise KeyError(
                f"The report has no model {model!r}; its models are {list(self.summary['models'])}."
            )
        return self.summary["models"][model]

    @property
    def table(self) -> pd.DataFrame:
        """The metrics as a data frame, indexed by `model` and `scenario`.

        Its columns are `accuracy`, `recall`, `false_positive_rate`, `expected_cost` and `proved`.
        """
        records = {
            (name, scenario): _flatten_metrics(model_summary[scenario])
            for name, model_summary in self.summary["models"].items()
            for scenario in SCENARIO_TITLES
        }
        return pd.DataFrame.from_dict(records, orient="index").rename_axis(["model", "scenario"])

    @property
    def verdicts(self) -> list[str]:
        """One paragraph for each model that states its main results in plain language."""
        return [format_verdict(self.summary, name) for name in self.summary["models"]]

    @property
    def headline(self) -> str | None:
        """A warning that a model which should be protected is not, or None. Every output format starts with it."""
        return self.summary.get("headline")

    def get_display_name(self, name: str) -> str:
        """Return the name under which a model appears in the text and on the page.

        Parameters
        ----------
        name : str
            Its name in the `models` argument of `evaluate`.

        Returns
        -------
        str
            `report[name]["display_name"]` if that is set, else `name`.
        """
        return get_display_name(self.summary, name)

    def to_text(self, notes: Sequence[str] = ()) -> str:
        """Format the report for a terminal.

        Parameters
        ----------
        notes : sequence of str, default=()
            Lines to insert before the table.

        Returns
        -------
        str
            The headline, the notes, a table of the rates, and the verdicts.
        """
        rates = self.table.drop(columns=["proved", "expected_cost"]).astype(float)
        rates = rates.rename(index=self.get_display_name, level="model")
        conclusions = self.verdicts
        if comparison := format_fixed_rate_comparison(self.summary):
            conclusions.append(comparison)
        paragraphs = [
            [self.headline] if self.headline else [],
            notes,
            [rates.to_string(float_format="{:.3f}".format, na_rep="-")],
            conclusions,
        ]
        return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)

    def to_json(self) -> str:
        """Serialise the report as JSON.

        Returns
        -------
        str
            The content of report.json: `summary`, plus the headline and the verdicts under `"verdicts"`.
        """
        verdicts = [self.headline, *self.verdicts] if self.headline else self.verdicts
        return json.dumps({**self.summary, "verdicts": verdicts}, indent=1, default=str)

    def to_html(self) -> str:
        """Render the report as an HTML page.

        Returns
        -------
        str
            A self-contained document that runs no script and loads no other file.
        """
        from bayesguard.evaluation.page import render_page  # Matplotlib is slow to import

        return render_page(self.summary, self.verdicts)

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        page = html.escape(self.to_html())
        return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:40em;border:0"></iframe>'


def _flatten_metrics(metrics: ScenarioMetrics) -> dict[str, object]:
    """Return one row of `Report.table`. Only the adaptive scenario has a value for `proved`."""
    record: dict[str, object] = {}
    for rate_name in RATE_TITLES:
        rate = metrics[rate_name]
        record[rate_name] = None if rate is None else rate["value"]
    return record | {"expected_cost": metrics["expected_cost"], "proved": metrics.get("proved")}
