"""The option groups of the commands. Their docstrings are the text of `--help`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

DEFAULT_BUDGET = 2  # edited columns or words

StringList = Annotated[list[str], Parameter(consume_multiple=True, show_default=False)]
RepeatedString = Annotated[list[str], Parameter(show_default=False)]


@Parameter(name="*")
@dataclass(kw_only=True)
class CommonOptions:
    """The options that `protect` and `audit` share.

    Parameters
    ----------
    label
        The column of class labels. In a file with no header, its index from 0.
    malicious
        The labels whose rows the attacker edits.
    benign
        Instead of --malicious: every other label is malicious.
    budget
        How much the attacker may change in a row. By default the threat's budget, or else 2 columns or words;
        by default, look-alike characters, padding and similar tricks on text cost nothing.
    threat
        A threat file; `bayesguard init` drafts one.
    text
        A column of texts; may be repeated. No other column is then used, unless the audited model needs it.
        By default texts are detected.
    ignore
        Columns to exclude.
    seed
        The seed of all random choices.
    jobs
        The number of processes that run the attacks, or -1 for one per core. Useful for slow models.
    cluster
        The address of a Dask scheduler, whose workers run the attacks.
    encoding
        The encoding of the text files, such as cp1252. By default it is detected.
    """

    label: str
    malicious: StringList = field(default_factory=list)
    benign: StringList = field(default_factory=list)
    budget: float | None = None
    threat: Path | None = None
    text: RepeatedString = field(default_factory=list)
    ignore: StringList = field(default_factory=list)
    seed: int = 0
    jobs: int | None = None
    cluster: str | None = None
    encoding: str | None = None


@Parameter(name="*")
@dataclass(kw_only=True)
class TrainingOptions:
    """The options of `protect` that control training and the train/test split.

    Parameters
    ----------
    model
        The model to protect, whose type is preserved: lightgbm, logistic, forest, bayes, or a model file.
    test
        A table to test on. By default a quarter of DATA is held out: the latest, if it has a timestamp.
    false_positive_rate
        The fraction of benign rows that may be flagged. By default 0.01 if under 15% of the rows are malicious,
        and otherwise 0.02 under cost-free text edits.
    accuracy
        Maximise accuracy, however rare the malicious rows are.
    keep
        Columns to use even if they look like identifiers, times or copies of the label.
    time
        The column that orders the rows in time. By default it is detected.
    random_split
        Hold out random rows, even if there is a timestamp.
    """

    model: str | None = None
    test: Path | None = None
    false_positive_rate: float | None = None
    accuracy: bool = False
    keep: StringList = field(default_factory=list)
    time: str | None = None
    random_split: bool = False
