"""The `evaluate` function, which converts the user's input and assembles the report."""

from __future__ import annotations

import platform
import sys
from collections.abc import Mapping
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayesguard.data.dataset import Dataset
from bayesguard.data.labels import build_success_matrix, get_malicious_mask
from bayesguard.defences.training.protection import STATUS_REASONS
from bayesguard.evaluation.ceiling import compute_accuracy_ceiling
from bayesguard.evaluation.gate import GateAuditor
from bayesguard.evaluation.metrics import MetricCalculator
from bayesguard.evaluation.operator_recall import OperatorAuditor
from bayesguard.evaluation.report import Report
from bayesguard.evaluation.scenarios import ScenarioRunner
from bayesguard.evaluation.summary import ReportSummary
from bayesguard.evaluation.text_edits import describe_attacker
from bayesguard.models.categories import get_known_categories, get_text_columns
from bayesguard.models.fitting import get_final_step
from bayesguard.models.target_model import TargetModel
from bayesguard.threat.mixed.space import MixedSpace
from bayesguard.threat.resolve import resolve_threat
from bayesguard.threat.spec import Threat
from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.threat.text.space import TextSpace
from bayesguard.threat.utility import build_utility_matrix, compute_class_weights
from bayesguard.utils.settings import check_number
from bayesguard.utils.typing import InputRows, Labels, RandomStateLike, Rows

DEFAULT_OPERATOR_ROW_COUNT = 100
REPORT_FORMAT = 1
REPORTED_PACKAGES = ("bayesguard", "numpy", "scikit-learn", "lightgbm")


def evaluate(
    models: Mapping[str, object] | object,
    X: InputRows,
    y: Labels | None = None,
    *,
    threat: Threat,
    reference: InputRows | None = None,
    false_positive_rate: float | None = 0.01,
    rejection_rate: float | None = 0.05,
    utility: ArrayLike | None = None,
    prevalence: float | Mapping[Any, float] | None = None,
    time_limit: float = 1.0,
    max_queries: int | None = None,
    max_operator_rows: int = DEFAULT_OPERATOR_ROW_COUNT,
    n_jobs: int | None = None,
    random_state: RandomStateLike = 0,
) -> Report:
    """Measure each model on the test rows without attack, under its assumed attacker, and under adaptive attack.

    The adaptive attacker knows the model and its defence. The assumed attacker of an AB-ACRA, ACRA or ARA
    defence is sampled from the defence's own attacker model. That of another defence targets the first
    undefended model in `models`, and that of an undefended model is the adaptive attacker.

    Parameters
    ----------
    models : mapping of str to model, or one model
        Fitted models by name, of any type that `attack` accepts and with the same classes.
        A single model is named `"model"`.
    X : array, sparse matrix, data frame, tensor, data loader or sequence of str
        The test rows.
    y : array-like of shape (row_count,), default=None
        The true labels. Required unless `X` is a data loader, which supplies its own.
    threat : Threat
        The changes that the attacker can make, and the budget for them.
    reference : same types as `X`, default=None
        Clean rows, usually the training data. They determine each column's kind and range.
    false_positive_rate : float or None, default=0.01
        Recall is also measured with each model's threshold set to flag at most this fraction of the benign
        test rows. None skips that measurement.
    rejection_rate : float or None, default=0.05
        For each differentiable model with an uncertainty measure, a gate that rejects this fraction of the
        clean test rows is attacked too. None skips that audit.
    utility : array-like of shape (class_count, class_count) or "accuracy", default=None
        Utility of each true class (row) and predicted class (column), for the expected cost.
        By default a correct prediction has utility 1 and an error 0.
    prevalence : float or mapping of label to float, default=None
        Fraction of malicious rows in deployment, or the fraction of each label, for the expected cost.
        By default the fractions in `y`.
    time_limit : float, default=1.0
        Approximate seconds that the proof for one row may take.
    max_queries : int, default=None
        If set, each model is treated as a black box and evaluated on at most this many rows per attacked row.
        No gate is then audited.
    max_operator_rows : int, default=100
        For texts and mixed frames, recall is also measured under each text edit operator alone, whether or not
        `threat` has it, on at most this many malicious rows; on fewer for long texts and slow models.
        0 skips that measurement.
    n_jobs : int, default=None
        Number of joblib workers. It does not affect the result.
    random_state : int, RandomState or None, default=0
        Seeds the randomised searches and the assumed attackers.

    Returns
    -------
    Report
        The metrics of each model and scenario, and the adaptive attack on each model.

    Raises
    ------
    ValueError
        If `models` is empty, the models have different classes, no row is of a malicious class, or an argument
        is invalid.

    Examples
    --------
    >>> import bayesguard as bg
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> X = [[0], [1], [2], [3]]
    >>> y = [0, 0, 1, 1]
    >>> model = DecisionTreeClassifier().fit(X, y)
    >>> report = bg.evaluate(model, X, y, threat=bg.Threat(malicious=[1], budget=1, norm="l1"))
    >>> report["model"]["adaptive"]["proved_recall"]
    0.5
    """
    dataset = Dataset.from_input(X, y, reference)
    target_models = _wrap_models(models, dataset.X)
    check_number("false_positive_rate", false_positive_rate or 0, maximum=1)
    check_number("rejection_rate", rejection_rate or 0, maximum=1)
    check_number("max_operator_rows", max_operator_rows)
    first_model = next(iter(target_models.values()))
    classes = first_model.classes
    text_columns = [column for model in target_models.values() for column in get_text_columns(model)]
    space = resolve_threat(
        threat,
        dataset.X,
        dataset.reference,
        known_categories=get_known_categories(first_model),
        text_columns=text_columns,
    )

    class_indices = dataset.encode_labels(classes)
    success_matrix = build_success_matrix(threat.malicious, classes)
    calculator = MetricCalculator(
        class_indices,
        success_matrix,
        build_utility_matrix(utility, classes),
        compute_class_weights(prevalence, class_indices, classes, get_malicious_mask(success_matrix)),
    )
    if not calculator.malicious_row_mask.any():
        malicious_labels = classes[calculator.malicious_class_mask].tolist()
        raise ValueError(
            f"y has none of the malicious labels {malicious_labels}, so there is nothing to attack."
        )

    runner = ScenarioRunner(
        dataset, space, calculator, false_positive_rate, time_limit, max_queries, n_jobs, random_state
    )
    model_summaries, attacks = runner.run_scenarios(target_models)
    if max_operator_rows and isinstance(space, TextSpace | MixedSpace):
        operator_auditor = OperatorAuditor(
            dataset, space, int(max_operator_rows), time_limit, max_queries, n_jobs, random_state
        )
        for name, metrics in operator_auditor.measure_models(target_models, attacks).items():
            model_summaries[name]["operators"] = metrics
    gate_audit = None
    if rejection_rate is not None and max_queries is None and isinstance(space, TabularSpace):
        auditor = GateAuditor(dataset, space, calculator, rejection_rate, n_jobs, random_state)
        gate_audit = auditor.audit_models(target_models)

    summary: ReportSummary = {
        "headline": _describe_unprotected_models(target_models),
        "format": REPORT_FORMAT,
        "rows": len(class_indices),
        "malicious_rows": int(calculator.malicious_row_mask.sum()),
        "classes": classes.tolist(),
        "threat": {
            "stated": threat.to_dict(),
            "resolved": space.describe_columns(),
            "description": describe_attacker(space),
        },
        "models": model_summaries,
        "gates": gate_audit,
        "accuracy_ceiling": compute_accuracy_ceiling(space, dataset.X, class_indices, success_matrix),
        "notes": [],
        "seed": random_state if isinstance(random_state, int) else None,
        "versions": _get_versions(),
    }
    attacks = {
        name: replace(result, X=dataset.restore_container(result.X)) for name, result in attacks.items()
    }
    return Report(summary, attacks)


def _wrap_models(models: Mapping[str, object] | object, X: Rows) -> dict[str, TargetModel]:
    """Return a `TargetModel` for each name, or raise `ValueError` if there is none or their classes differ."""
    if isinstance(models, list | tuple):
        raise ValueError(
            f"models must be one model, or a dict such as {{'original': model, 'protected': defence}}, "
            f"not a {type(models).__name__}."
        )
    models_by_name = models if isinstance(models, Mapping) else {"model": models}
    target_models = {str(name): TargetModel(model, X) for name, model in models_by_name.items()}
    if not target_models:
        raise ValueError("models is empty, but evaluate requires at least one model.")
    expected_classes = next(iter(target_models.values())).classes
    for name, target_model in target_models.items():
        if not np.array_equal(target_model.classes, expected_classes):
            raise ValueError(
                f"models[{name!r}] has classes {target_model.classes.tolist()}, "
                f"but the first model has {expected_classes.tolist()}."
            )
    return target_models


def _describe_unprotected_models(target_models: Mapping[str, TargetModel]) -> str | None:
    """Return a sentence for each `ProtectedClassifier` whose protection failed, or None if there is none."""
    sentences = []
    for name, target_model in target_models.items():
        _, final_step = get_final_step(target_model.model)
        status = getattr(final_step, "protection_status_", None)
        if status in STATUS_REASONS:
            sentences.append(f"The model {name!r} is not protected: {STATUS_REASONS[status]}.")
    return " ".join(sentences) or None


def _get_versions() -> dict[str, str]:
    """Return the versions of Python and of `REPORTED_PACKAGES`, and PyTorch's if it is imported."""
    packages = (*REPORTED_PACKAGES, "torch") if "torch" in sys.modules else REPORTED_PACKAGES
    return {"python": platform.python_version()} | {name: version(name) for name in packages}
