"""`bayesguard protect`: train a defence, compare it with an unprotected model, and save it."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator

from bayesguard.cli.budget_search import find_largest_budget
from bayesguard.cli.options import CommonOptions, TrainingOptions
from bayesguard.cli.outputs import (
    MODEL_FILE_NAME,
    REPORT_FILE_NAMES,
    check_output_directory,
    write_and_print_report,
)
from bayesguard.cli.training_data import TrainingData, load_training_data
from bayesguard.cli.workers import use_workers
from bayesguard.data.labels import get_malicious_mask
from bayesguard.defences.protected import ProtectedClassifier
from bayesguard.defences.training.protection import (
    STATUS_REASONS,
    DetectionRates,
    NotProtectedWarning,
    ProtectionStatus,
)
from bayesguard.evaluation.evaluate import DEFAULT_OPERATOR_ROW_COUNT, evaluate
from bayesguard.evaluation.report import Report
from bayesguard.evaluation.text_edits import compute_budget_step
from bayesguard.io.preparation.labelled_table import LabelledTable
from bayesguard.models.fitting import clone_with_seed, fit_estimator
from bayesguard.models.standard import MODEL_FAMILIES, build_standard_model
from bayesguard.models.target_model import OffsetClassifier, TargetModel
from bayesguard.persistence.external_models import load_external_model
from bayesguard.persistence.store import serialise_model
from bayesguard.threat.resolve import resolve_threat
from bayesguard.threat.utility import (
    DEFAULT_FALSE_POSITIVE_RATE,
    RARE_PREVALENCE,
    compute_flagged_margins,
    compute_score_offset,
)
from bayesguard.utils.settings import check_number

ROBUST_STATUSES = ("protected", "undefended")
# Under cost-free text edits, the most accurate threshold flags more benign rows than a mail filter can afford.
TEXT_FALSE_POSITIVE_RATE = 0.02


def run_protect(
    data_path: Path,
    output_directory: Path,
    options: CommonOptions,
    training_options: TrainingOptions,
    *,
    overwrite: bool,
    allow_pickle: bool,
) -> None:
    """Train a `ProtectedClassifier`, evaluate it on held-out rows, and write the report and the model.

    If the model is not robust, it is still saved, and the report states the largest budget at which one is.

    Parameters
    ----------
    data_path : Path
        The labelled table.
    output_directory : Path
        Receives report.html, report.json and model.bg.
    options : CommonOptions
        The label, the threat, the seed and the workers.
    training_options : TrainingOptions
        The model, the objective and the choice of the test set.
    overwrite : bool
        Whether the output files may already exist.
    allow_pickle : bool
        Whether --model may be a pickle, which runs code when it is loaded.
    """
    check_output_directory(output_directory, (*REPORT_FILE_NAMES, MODEL_FILE_NAME), overwrite=overwrite)
    check_number("--false-positive-rate", training_options.false_positive_rate or 0, maximum=1)
    if training_options.accuracy and training_options.false_positive_rate is not None:
        raise ValueError("Give --accuracy or --false-positive-rate, not both.")
    estimator = _load_user_estimator(training_options.model, allow_pickle)
    data = load_training_data(data_path, options, training_options, estimator)
    training_options = replace(
        training_options, false_positive_rate=_choose_false_positive_rate(training_options, data)
    )
    if estimator is None:
        X = data.train.rows
        estimator = build_standard_model(
            resolve_threat(data.threat, X, X), training_options.model, options.seed, X
        )
    trainer = _Trainer(estimator, data, options, training_options)
    budget = data.threat.budget

    with use_workers(options):
        defence = trainer.fit_defence(budget)
        original = trainer.fit_original()
        baseline = _match_false_positive_rate(original, defence, data.test)
        target_rate = defence.false_positive_rate_
        report = trainer.evaluate_defence(
            defence, {"original": baseline}, target_rate or DEFAULT_FALSE_POSITIVE_RATE
        )
        status = _compute_test_status(defence, report)
        largest_budget = budget
        if status not in ROBUST_STATUSES:
            largest_budget = find_largest_budget(
                trainer.is_robust_at, budget, compute_budget_step(defence.space_)
            )

    defence.text_column_ = data.train.text_column
    defence.protection_status_ = status
    report.summary["headline"] = _format_headline(status, budget, largest_budget)
    report.summary["protection"] = {
        "status": status,
        "largest_budget": largest_budget,
        "false_positive_rate": target_rate,
    }
    if status != "protected":
        report["protected"]["display_name"] = "candidate"
    notes = [
        *data.notes,
        report.summary["threat"]["description"],
        _describe_training(defence, len(data.train.y)),
    ]
    if baseline is not original:
        accuracy = float(np.mean(original.predict(data.test.rows) == data.test.y))
        report["original"]["accuracy_at_own_threshold"] = accuracy
        notes.append(
            "The original model's threshold is set to match the saved model's false-positive rate on the test "
            f"rows. At its own threshold, its accuracy without attack is {accuracy:.3f}."
        )
    write_and_print_report(report, notes, output_directory, {MODEL_FILE_NAME: serialise_model(defence)})


@dataclass
class _Trainer:
    """Fits models on the training set and evaluates them on the test set, at any budget."""

    estimator: BaseEstimator
    data: TrainingData
    options: CommonOptions
    training_options: TrainingOptions

    def fit_original(self) -> BaseEstimator:
        """Fit `estimator` without a defence."""
        train = self.data.train
        return fit_estimator(clone_with_seed(self.estimator, self.options.seed), train.rows, train.y)

    def fit_defence(self, budget: float) -> ProtectedClassifier:
        """Fit a defence. Without --model, it may select any model family."""
        defence = ProtectedClassifier(
            self.estimator if self.training_options.model else None,
            threat=replace(self.data.threat, budget=budget),
            false_positive_rate=self.training_options.false_positive_rate,
            utility="accuracy" if self.training_options.accuracy else None,
            n_jobs=self.options.jobs or -1,
            random_state=self.options.seed,
        )
        train = self.data.train
        # The headline of the report replaces the warning.
        with warnings.catch_warnings(action="ignore", category=NotProtectedWarning):
            return defence.fit(train.rows, train.y, timestamps=train.times)

    def evaluate_defence(
        self,
        defence: ProtectedClassifier,
        baselines: Mapping[str, object],
        false_positive_rate: float | None,
        max_operator_rows: int = DEFAULT_OPERATOR_ROW_COUNT,
    ) -> Report:
        """Evaluate `baselines`, and `defence` under the name "protected", against the threat of `defence`."""
        return evaluate(
            {**baselines, "protected": defence},
            self.data.test.rows,
            self.data.test.y,
            threat=defence.space_.threat,
            reference=self.data.train.rows,
            false_positive_rate=false_positive_rate,
            max_operator_rows=max_operator_rows,
            random_state=self.options.seed,
        )

    def is_robust_at(self, budget: float) -> bool:
        """Return whether a defence that is fitted for `budget` is robust on the test set."""
        defence = self.fit_defence(budget)
        report = self.evaluate_defence(defence, baselines={}, false_positive_rate=None, max_operator_rows=0)
        return _compute_test_status(defence, report) in ROBUST_STATUSES


def _load_user_estimator(model: str | None, allow_pickle: bool) -> BaseEstimator | None:
    """Return the estimator in the file that --model names, or None if it names no file.

    Only its hyperparameters and column names are used, since it may have been fitted on the test rows.
    """
    if model is None or model in MODEL_FAMILIES:
        return None
    if not Path(model).is_file():
        raise ValueError(f"--model must be a file or one of {', '.join(MODEL_FAMILIES)}, not {model!r}.")
    estimator = load_external_model(Path(model), allow_pickle=allow_pickle)
    if not hasattr(estimator, "get_params"):
        raise ValueError(
            f"--model {model!r} contains a {type(estimator).__name__}, which cannot be retrained: give a "
            "scikit-learn style model, or use audit."
        )
    return estimator


def _choose_false_positive_rate(training_options: TrainingOptions, data: TrainingData) -> float | None:
    """Return the rate to train for. None leaves the objective to `ProtectedClassifier`."""
    if training_options.accuracy or training_options.false_positive_rate is not None:
        return training_options.false_positive_rate
    if not data.threat.malicious or 0 not in data.threat.text_edit_costs.values():
        return None
    prevalence = np.isin(data.train.y, np.array(data.threat.malicious)).mean()
    return TEXT_FALSE_POSITIVE_RATE if RARE_PREVALENCE <= prevalence < 1 else None


def _match_false_positive_rate(
    original: BaseEstimator, defence: ProtectedClassifier, test: LabelledTable
) -> BaseEstimator:
    """Return `original` with the threshold at which it flags as many benign test rows as `defence`.

    It is returned unchanged if it has no scores, or if there are no benign test rows.
    """
    is_malicious_class = get_malicious_mask(defence.success_matrix_)
    malicious_labels = defence.classes_[is_malicious_class]
    benign = test.take_rows(np.flatnonzero(~np.isin(test.y, malicious_labels)))
    target_model = TargetModel(original)
    if not len(benign.y) or target_model.response_method == "predict":
        return original
    false_positive_rate = np.isin(defence.predict(benign.rows), malicious_labels).mean()
    benign_margins = compute_flagged_margins(target_model.compute_scores(benign.rows), is_malicious_class)
    score_offset = compute_score_offset(benign_margins, false_positive_rate)
    return OffsetClassifier(original, is_malicious_class * score_offset)


def _compute_test_status(defence: ProtectedClassifier, report: Report) -> ProtectionStatus:
    """Return the status of `defence` on the test rows.

    It overrides a failure on the validation rows only if the evidence is statistically significant.
    """
    clean_metrics = report["protected"]["no_attack"]
    false_positive_rate = clean_metrics["false_positive_rate"]
    if false_positive_rate is None:
        return defence.protection_status_ or "evaded"
    rates = DetectionRates(
        clean_recall=clean_metrics["recall"]["value"],
        attacked_recall=report["protected"]["adaptive"]["recall"]["value"],
        false_positive_rate=false_positive_rate["value"],
        malicious_count=clean_metrics["recall"]["rows"],
        benign_count=false_positive_rate["rows"],
    )
    return rates.get_status(
        is_defended=bool(defence.is_defended_),
        target_rate=defence.false_positive_rate_,
        require_significance=defence.protection_status_ not in ROBUST_STATUSES,
    )


def _format_headline(status: ProtectionStatus, budget: float, largest_budget: float) -> str | None:
    if status == "protected":
        return None
    if status == "undefended":
        return (
            f"No defence improves on the undefended model, which is robust at budget {budget:g} and is saved."
        )
    if largest_budget:
        advice = f"The largest budget at which a model is robust is {largest_budget:g}."
    else:
        advice = "Nor is one at any smaller budget above 0; name the columns that the attacker cannot change."
    return (
        f"No model is robust at budget {budget:g}. {advice} "
        f"Do not rely on the saved model: {STATUS_REASONS[status]}."
    )


def _describe_training(defence: ProtectedClassifier, row_count: int) -> str:
    objective = "accuracy"
    if defence.false_positive_rate_ is not None:
        objective = f"recall under attack at a false-positive rate of {100 * defence.false_positive_rate_:g}%"
    return (
        f"Both models were trained on {row_count:,} rows. "
        f"The saved one was chosen for {objective}; its method is: {defence.method_}."
    )
