"""The limits of `audit`. Each applies to the unfavourable end of a 95% confidence interval."""

from __future__ import annotations

from dataclasses import asdict, dataclass

from bayesguard.evaluation.metrics import Z_SCORE_95, compute_wilson_interval
from bayesguard.evaluation.summary import AdaptiveMetrics
from bayesguard.utils.settings import check_number

EQUALITY_TOLERANCE = 1e-9


@dataclass
class Limits:
    """The values of --min-recall, --min-accuracy and --max-false-positive-rate. None sets no limit."""

    min_recall: float | None
    min_accuracy: float | None
    max_false_positive_rate: float | None

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            check_number("--" + name.replace("_", "-"), value or 0, maximum=1)

    @property
    def depends_on_attack(self) -> bool:
        """Whether any limit is on a metric that the attacker can change."""
        return self.min_recall is not None or self.min_accuracy is not None

    def find_violations(self, metrics: AdaptiveMetrics) -> list[str]:
        """Return one message for each violated limit. A row without a proof counts as evaded."""
        messages = []
        if self.min_recall is not None:
            recall = metrics["proved_recall"]
            row_count = metrics["recall"]["rows"]
            messages.append(
                describe_violation(
                    "proved recall under attack", recall, row_count, self.min_recall, "malicious rows"
                )
            )
        if self.min_accuracy is not None:
            accuracy = metrics["proved_accuracy"]
            row_count = metrics["accuracy"]["rows"]
            messages.append(
                describe_violation(
                    "proved accuracy under attack", accuracy, row_count, self.min_accuracy, "rows"
                )
            )
        if self.max_false_positive_rate is not None:
            rate = metrics["false_positive_rate"]
            if rate is None:
                raise ValueError("--max-false-positive-rate needs benign rows, but DATA has none.")
            limit = self.max_false_positive_rate
            messages.append(
                describe_violation(
                    "the false-positive rate",
                    rate["value"],
                    rate["rows"],
                    limit,
                    "benign rows",
                    is_maximum=True,
                )
            )
        return [message for message in messages if message is not None]


def describe_violation(
    metric_name: str, value: float, row_count: int, limit: float, row_kind: str, *, is_maximum: bool = False
) -> str | None:
    """Return a message if the Wilson confidence bound of `value` violates `limit`, and None otherwise.

    If only the bound violates the limit, the message estimates the number of rows that would pass.

    Parameters
    ----------
    metric_name : str
        The subject of the message.
    value : float
        The measured rate.
    row_count : int
        The number of rows that the rate was measured on.
    limit : float
        The minimum or maximum rate.
    row_kind : str
        A plural description of those rows, such as "benign rows".
    is_maximum : bool, default=False
        Whether `limit` is a maximum.
    """
    lower_bound, upper_bound = compute_wilson_interval(value, row_count)
    bound = upper_bound if is_maximum else lower_bound
    sign = -1 if is_maximum else 1
    if sign * (bound - limit) >= 0:
        return None
    side = "above" if is_maximum else "below"
    if sign * (value - limit) < 0:
        return f"{metric_name} is {value:.4f}, {side} {limit:g}"
    message = (
        f"{metric_name} is {value:.4f}, but on {row_count:,} {row_kind} its 95% confidence bound is "
        f"{bound:.4f}, {side} {limit:g}"
    )
    if abs(value - limit) < EQUALITY_TOLERANCE:
        return f"{message}; no number of rows confirms a limit that equals the measured rate"
    required_row_count = int(Z_SCORE_95**2 * limit * (1 - limit) / (value - limit) ** 2) + 1
    return f"{message}; more rows are needed: about {required_row_count:,} {row_kind} at this rate"
