"""Types of the dictionaries in `Report.summary`. Their keys are those of report.json."""

# No `from __future__ import annotations`: with it, TypedDict does not see `NotRequired` at run time.
from typing import Literal, NotRequired, TypedDict

from bayesguard.threat.base import ColumnDescription
from bayesguard.utils.typing import Label

Scenario = Literal["no_attack", "assumed", "adaptive"]
RateName = Literal["accuracy", "recall", "false_positive_rate"]

SCENARIO_TITLES: dict[Scenario, str] = {
    "no_attack": "No attack",
    "assumed": "Assumed attacker",
    "adaptive": "Adaptive attacker",
}
RATE_TITLES: dict[RateName, str] = {
    "accuracy": "Accuracy",
    "recall": "Malicious rows caught",
    "false_positive_rate": "False positives",
}


class Rate(TypedDict):
    """A fraction of rows, with its 95% Wilson confidence interval.

    Attributes
    ----------
    value : float
        The observed fraction.
    low, high : float
        Bounds of the interval.
    rows : int
        The denominator of the fraction.
    """

    value: float
    low: float
    high: float
    rows: int


class ScenarioMetrics(TypedDict):
    """The metrics of one model in one scenario.

    Attributes
    ----------
    accuracy : Rate
        Rows whose predicted class is the true class.
    recall : Rate
        Malicious rows that do not evade the model. With several malicious classes, any of them counts.
    false_positive_rate : Rate or None
        Benign rows that are predicted as malicious. None if there is no benign row.
    expected_cost : float
        Mean utility lost per row relative to correct predictions, at the `prevalence` passed to `evaluate`.
    """

    accuracy: Rate
    recall: Rate
    false_positive_rate: Rate | None
    expected_cost: float


class AssumedMetrics(ScenarioMetrics):
    """`ScenarioMetrics` under the attacker that the model assumes.

    Attributes
    ----------
    attacker : str
        A sentence that describes that attacker.
    """

    attacker: str


class AdaptiveMetrics(ScenarioMetrics):
    """`ScenarioMetrics` under an attacker who knows the model. Undecided rows count as not evaded in them.

    Attributes
    ----------
    proved : bool
        Whether no row is undecided (`"not_found"`), so that no attack within the threat lowers the recall.
    proved_recall, proved_accuracy : float
        Recall and accuracy if every undecided row is evaded.
    proof_obstacle : str or None
        If a row is undecided, the step or the limit that prevented its proof.
    statuses : dict of str to int
        Number of rows with each status of `AttackResult`.
    hidden_gradients : bool
        Whether a gradient-free search outperformed the gradient attacks, so that recall may be overestimated.
    methods : list of str
        The methods that found the evasions and the proofs.
    """

    proved: bool
    proved_recall: float
    proved_accuracy: float
    proof_obstacle: str | None
    statuses: dict[str, int]
    hidden_gradients: bool
    methods: list[str]


class FixedRateMetrics(TypedDict):
    """Recall with the model's threshold set to a given false-positive rate on the benign test rows.

    Attributes
    ----------
    target : float
        The requested false-positive rate.
    false_positive_rate : Rate
        The resulting rate, which is at most `target`.
    no_attack, adaptive : Rate
        Recall without attack and under the adaptive attack.
    proved : bool
        Whether no row is undecided. Otherwise `adaptive` is an upper bound.
    """

    target: float
    false_positive_rate: Rate
    no_attack: Rate
    adaptive: Rate
    proved: bool


class SecurityCurve(TypedDict):
    """Recall under the adaptive attack as a function of the budget.

    Attributes
    ----------
    budget : list of float
        Budgets from 0 to that of the threat.
    found : list of float
        Recall under the evasions that were found: an upper bound.
    proved : list of float
        The proved lower bound on the recall.
    """

    budget: list[float]
    found: list[float]
    proved: list[float]


class OperatorMetrics(TypedDict):
    """Recall on a sample of the malicious rows, if the attacker has one text edit operator and changes nothing else.

    Attributes
    ----------
    in_threat : bool
        Whether the stated threat lets the attacker use the operator.
    cost : float
        Cost of one edit: that of the threat, or else the operator's default.
    budget : float
        The threat's budget, or `cost` if that is larger; 0 for a free operator.
    no_attack : Rate
        Recall on the sample without attack.
    recall : Rate
        Recall under the evasions that a short search found: an upper bound.
    proved_recall : float
        Recall if every undecided row is evaded.
    """

    in_threat: bool
    cost: float
    budget: float
    no_attack: Rate
    recall: Rate
    proved_recall: float


class FeatureShare(TypedDict):
    """One entry in a ranking of columns or word edits.

    Attributes
    ----------
    name : str
        A column name, or a word edit such as `"add hello"`.
    share : float
        Its fraction of the evasions, or of the squared gradient.
    """

    name: str
    share: float


# One edited cell. The functional syntax is needed because "from" is a keyword.
CellChange = TypedDict("CellChange", {"column": str, "from": object, "to": object})


class TextSegment(TypedDict):
    """One segment of the difference between a text and its evasion.

    Attributes
    ----------
    edit : {"kept", "removed", "added"}
    text : str
    """

    edit: Literal["kept", "removed", "added"]
    text: str


class EvasionExample(TypedDict):
    """One evasion. It has exactly one of `changes`, `text` and `images`, and for a mixed frame also `texts`.

    Attributes
    ----------
    row : int
        Index among the test rows.
    cost : float
        Cost of the changes.
    changes : list of dict
        For a table, the `column` of each edited cell and its values `from` and `to`.
    text : list of TextSegment
        For a text, its difference from the original.
    texts : dict of str to list of TextSegment
        For a mixed frame, that difference in each edited text column.
    images : dict of str to str
        For an image, the original, the magnified change and the evasion, as Base64 PNG files by caption.
    """

    row: int
    cost: float
    changes: NotRequired[list[CellChange]]
    text: NotRequired[list[TextSegment]]
    texts: NotRequired[dict[str, list[TextSegment]]]
    images: NotRequired[dict[str, str]]


class ModelSummary(TypedDict):
    """The results of one model, which `report[name]` returns.

    Attributes
    ----------
    no_attack : ScenarioMetrics
    assumed : AssumedMetrics
    adaptive : AdaptiveMetrics
    at_false_positive_rate : FixedRateMetrics or None
        None if no rate was requested, no row is benign, or the model has no scores.
    curve : SecurityCurve
    leaned_on : list of FeatureShare
        The columns or word edits that the evasions use most often. Empty for images.
    examples : list of EvasionExample
        A few evasions, from cheap to expensive.
    operators : dict of str to OperatorMetrics
        For texts and mixed frames, the recall under each text edit operator alone, by its name.
    display_name : str
        If present, it replaces the model's name in the text and on the page.
    accuracy_at_own_threshold : float
        Set by `bayesguard protect` for the original model: the accuracy before its threshold was moved.
    """

    no_attack: ScenarioMetrics
    assumed: AssumedMetrics
    adaptive: AdaptiveMetrics
    at_false_positive_rate: FixedRateMetrics | None
    curve: SecurityCurve
    leaned_on: list[FeatureShare]
    examples: list[EvasionExample]
    operators: NotRequired[dict[str, OperatorMetrics]]
    display_name: NotRequired[str]
    accuracy_at_own_threshold: NotRequired[float]


class GateAttackMetrics(TypedDict):
    """The success of one attack on a model with an uncertainty gate.

    Attributes
    ----------
    evaded : Rate or None
        Rows that the attack evades, among those that the model catches without attack. None if there are none.
    passed : Rate or None
        Those that are evaded and also pass the gate, with the same denominator.
    separation : float or None
        Probability that an evasion is more uncertain than a clean row (ROC AUC). None without an evasion.
    """

    evaded: Rate | None
    passed: Rate | None
    separation: float | None


class GradientAttribution(TypedDict):
    """The inputs on which a model's confidence and uncertainty depend.

    Attributes
    ----------
    alignment : float
        Mean absolute cosine between the gradients of confidence and of uncertainty.
    confidence, uncertainty : list of FeatureShare
        The inputs with the largest mean fraction of each squared gradient.
    """

    alignment: float
    confidence: list[FeatureShare]
    uncertainty: list[FeatureShare]


class GateSummary(TypedDict):
    """The audit of one model's uncertainty gate.

    Attributes
    ----------
    threshold : float
        The gate rejects rows with a higher uncertainty.
    attacks : dict of str to GateAttackMetrics
        Results by the title of the attack.
    features : GradientAttribution or None
        None if a step of the model's pipeline does not name its outputs.
    passed : Rate or None
        Rows that at least one attack gets past both the model and the gate.
    transfer : dict of str to Rate or None
        For each model of the report, the HCLU evasions of this model that also evade that one.
    """

    threshold: float
    attacks: dict[str, GateAttackMetrics]
    features: GradientAttribution | None
    passed: Rate | None
    transfer: dict[str, Rate | None]


class GateAudit(TypedDict):
    """The audits of all uncertainty gates.

    Attributes
    ----------
    rejection_rate : float
        Fraction of the clean test rows that each gate rejects.
    rows : int
        Number of attacked rows.
    models : dict of str to GateSummary
        Results by name, for each differentiable model with an uncertainty measure.
    """

    rejection_rate: float
    rows: int
    models: dict[str, GateSummary]


class ThreatSummary(TypedDict):
    """The threat under which the models were evaluated.

    Attributes
    ----------
    stated : dict
        The result of `Threat.to_dict`.
    resolved : list of dict
        The kind, range, direction and cost of each mutable column or word.
    description : str
        One sentence that states what the attacker may do.
    """

    stated: dict[str, object]
    resolved: list[ColumnDescription]
    description: str


class ProtectionSummary(TypedDict):
    """The outcome of `bayesguard protect`.

    Attributes
    ----------
    status : str
        The saved model's `protection_status_`, decided on the test rows.
    largest_budget : float
        The largest budget, up to that of the threat, at which a model withstands the attack.
    false_positive_rate : float or None
        The rate for which the threshold was set, if any.
    """

    status: str
    largest_budget: float
    false_positive_rate: float | None


class ReportSummary(TypedDict):
    """The content of a `Report`, as plain data.

    Attributes
    ----------
    headline : str or None
        A warning that a model which should be protected is not.
    format : int
        Version of this layout.
    rows, malicious_rows : int
        Number of test rows, and of those in a malicious class.
    classes : list
        The models' class labels.
    threat : ThreatSummary
    models : dict of str to ModelSummary
        Results by model name.
    gates : GateAudit or None
        None if no gate was audited.
    accuracy_ceiling : float or None
        Upper bound on the accuracy of any classifier under attack on these rows, for a table with two classes.
    notes : list of str
        Remarks that the command line adds about the data and the models.
    seed : int or None
        `random_state`, if it was an integer.
    versions : dict of str to str
        Versions of Python and of the main libraries.
    protection : ProtectionSummary
        Set by `bayesguard protect`.
    broken_limits : list of str
        Set by `bayesguard audit`: one message for each violated limit.
    """

    headline: str | None
    format: int
    rows: int
    malicious_rows: int
    classes: list[Label]
    threat: ThreatSummary
    models: dict[str, ModelSummary]
    gates: GateAudit | None
    accuracy_ceiling: float | None
    notes: list[str]
    seed: int | None
    versions: dict[str, str]
    protection: NotRequired[ProtectionSummary]
    broken_limits: NotRequired[list[str]]


def get_display_name(summary: ReportSummary, model_name: str) -> str:
    """Return the model's `display_name` if it has one, else `model_name`."""
    return summary["models"][model_name].get("display_name", model_name)
