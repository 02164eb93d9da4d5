"""`bayesguard audit`: attack a fitted model, and check the results against limits."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from bayesguard.cli.inputs import read_labelled_rows, treat_errors_as_bad_input
from bayesguard.cli.limits import Limits
from bayesguard.cli.options import CommonOptions
from bayesguard.cli.outputs import REPORT_FILE_NAMES, check_output_directory, write_and_print_report
from bayesguard.cli.preconditions import check_attack_preconditions
from bayesguard.cli.saved_threat import SavedDefence
from bayesguard.cli.text_threat import add_default_text_edits, declare_text_columns
from bayesguard.cli.threat_options import (
    apply_label_options,
    collect_categories,
    load_threat,
    match_category_spellings,
)
from bayesguard.cli.workers import use_workers
from bayesguard.data.rows import is_text
from bayesguard.evaluation.evaluate import evaluate
from bayesguard.evaluation.summary import ScenarioMetrics
from bayesguard.io.model_inputs import ModelInputs
from bayesguard.io.preparation.labels import match_labels
from bayesguard.models.adapters.registry import is_native_model
from bayesguard.models.categories import get_text_columns
from bayesguard.models.deployed import Deployed
from bayesguard.models.target_model import TargetModel
from bayesguard.persistence.external_models import load_external_model
from bayesguard.threat.spec import Threat
from bayesguard.utils.typing import Rows


def run_audit(
    data_path: Path,
    model_path: Path,
    options: CommonOptions,
    limits: Limits,
    *,
    output_directory: Path | None,
    reference_path: Path | None,
    threshold: float | None,
    overwrite: bool,
    allow_pickle: bool,
) -> bool:
    """Evaluate a model file under attack, print the report, and return whether all `limits` are met.

    Parameters
    ----------
    data_path : Path
        The labelled test rows.
    model_path : Path
        A file that `load_external_model` accepts.
    options : CommonOptions
        The label, the threat, the seed and the workers.
    limits : Limits
        The conditions for passing.
    output_directory : Path or None
        Receives report.html and report.json. None writes no files.
    reference_path : Path or None
        Labelled rows that determine the kinds and ranges of the columns. None uses those saved in the model.
    threshold : float or None
        The probability at which the second class is predicted. None keeps the model's decision rule.
    overwrite : bool
        Whether the output files may already exist.
    allow_pickle : bool
        Whether the model may be a pickle, which runs code when it is loaded.
    """
    if output_directory is not None:
        check_output_directory(output_directory, REPORT_FILE_NAMES, overwrite=overwrite)
    model = load_external_model(model_path, allow_pickle=allow_pickle)
    saved_defence = SavedDefence.find_in_model(model)
    saved_threat = saved_defence.get_threat() if saved_defence and options.threat is None else None
    threat = load_threat(options, saved_threat)

    # A defence records its input columns more precisely than the wrappers around it.
    input_model = saved_defence.estimator if saved_defence and not saved_defence.transformers else model
    with treat_errors_as_bad_input(f"{model_path.name} is not a usable classifier"):
        inputs = ModelInputs.from_model(input_model, options.text)
    X, y = read_labelled_rows(data_path, inputs, options)
    reference = None
    reference_labels = y
    if reference_path is not None:
        reference, reference_labels = read_labelled_rows(reference_path, inputs, options)
    notes = []
    if inputs.column_names is None and not inputs.takes_text:
        notes.append("The model has no column names, so it reads the columns in the order of DATA.")

    # A native model stores no class labels.
    assumed_classes = None
    if is_native_model(model) and y.dtype.kind == "U":
        assumed_classes = np.union1d(y, reference_labels).tolist()
        notes.append(
            f"The booster's outputs are assumed to be the labels in sorted order: {assumed_classes}."
        )
    if assumed_classes is not None or threshold is not None:
        model = Deployed(model, threshold=threshold, classes=assumed_classes)
    with treat_errors_as_bad_input(f"{model_path.name} cannot score the rows of {data_path.name}"):
        target_model = TargetModel(model, X)
        target_model.predict_class_indices(X[:1])
    classes = target_model.classes.tolist()

    threat = apply_label_options(threat, options, classes)
    threat = match_category_spellings(threat, X, collect_categories(reference) | inputs.string_categories)
    if options.threat is None and saved_threat is None and (inputs.takes_text or inputs.text_columns):
        threat = add_default_text_edits(threat)
    notes.append(_describe_threat(threat, options, is_saved=saved_threat is not None))
    detected_columns = get_text_columns(target_model)
    threat = declare_text_columns(
        threat, X, [name for name in inputs.text_columns if name not in detected_columns]
    )
    filled_threat = None
    if not is_text(X):
        if reference is None:
            X = _convert_numbers_to_float(X)
            filled_threat = saved_defence.fill_threat(threat, X) if saved_defence else None
        notes.append(_describe_range_source(reference_path, is_saved=filled_threat is not None))
    applied_threat = filled_threat or threat
    if limits.depends_on_attack:
        check_attack_preconditions(target_model, applied_threat, X, reference, reference_labels)

    with use_workers(options):
        report = evaluate(
            {model_path.name: model},
            X,
            match_labels(y, classes),
            threat=applied_threat,
            reference=reference,
            random_state=options.seed,
        )
    notes.append(report.summary["threat"]["description"])
    model_summary = report[model_path.name]
    notes += _list_warnings(
        model_summary["no_attack"], limits, has_assumed_classes=assumed_classes is not None
    )
    violations = limits.find_violations(model_summary["adaptive"])
    report.summary["threat"]["stated"] = threat.to_dict()
    report.summary["broken_limits"] = violations
    with suppress(BrokenPipeError):  # `main` would return exit code 0, even if a limit is violated
        write_and_print_report(report, notes, output_directory)
        for violation in violations:
            print(f"FAILED: {violation}.")
    return not violations


def _convert_numbers_to_float(X: Rows) -> Rows:
    """Convert integer and boolean columns to float64. Their dtype reflects only the values in this file."""
    if isinstance(X, pd.DataFrame):
        return X.astype(dict.fromkeys(X.select_dtypes(["number", "bool"]).columns, float))
    array = np.asarray(X)
    return array.astype(float) if array.dtype.kind in "biuf" else array


def _list_warnings(clean_metrics: ScenarioMetrics, limits: Limits, *, has_assumed_classes: bool) -> list[str]:
    """Return notes on an implausible class order, and on an accuracy limit that a trivial model meets."""
    false_positive_rate = clean_metrics["false_positive_rate"]
    if false_positive_rate is None:
        return []
    notes = []
    if has_assumed_classes and clean_metrics["recall"]["value"] < false_positive_rate["value"]:
        notes.append(
            "The booster flags benign rows more often than malicious ones, so that order is probably wrong: "
            "write the labels in DATA as the numbers that it was trained on."
        )
    benign_fraction = false_positive_rate["rows"] / clean_metrics["accuracy"]["rows"]
    if (
        limits.min_recall is None
        and limits.min_accuracy is not None
        and limits.min_accuracy < benign_fraction
    ):
        notes.append(
            f"A model that flags nothing has accuracy {benign_fraction:.3f}, above --min-accuracy: "
            "add --min-recall."
        )
    return notes


def _describe_threat(threat: Threat, options: CommonOptions, *, is_saved: bool) -> str:
    if is_saved:
        source = "saved in the model"
    elif options.threat:
        source = f"in {options.threat.name}"
    else:
        source = "by default"
    budget_source = "" if options.budget is None else ", from --budget"
    labels = (
        "every class attacks" if threat.malicious is None else f"malicious labels {list(threat.malicious)}"
    )
    mutable = "any" if threat.mutable is None else f"{len(threat.mutable)} listed"
    return (
        f"Threat {source}: budget {threat.budget:g} ({threat.norm}{budget_source}), {labels}, "
        f"mutable: {mutable}, frozen: {len(threat.frozen)}."
    )


def _describe_range_source(reference_path: Path | None, *, is_saved: bool) -> str:
    subject = "Kinds, ranges and categories that the threat does not state"
    if reference_path is not None:
        return f"{subject} come from {reference_path.name}."
    if is_saved:
        return f"{subject} come from the training data, as saved in the model."
    return (
        "Numbers are real and unbounded unless the threat states otherwise, and categories come from the model. "
        "Pass the training data as --reference to use its ranges."
    )
