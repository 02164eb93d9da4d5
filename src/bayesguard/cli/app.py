"""The declarations of the commands, and the mapping from errors to exit codes.

A command's docstring is its `--help`. Its implementation is imported when it runs, so that `--help` does not
import NumPy, pandas or scikit-learn.
"""

import os
import sys
import traceback
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from cyclopts import App, CycloptsError, Parameter

from bayesguard.cli.options import CommonOptions, RepeatedString, StringList, TrainingOptions

EXIT_SUCCESS = 0
EXIT_LIMIT_VIOLATED = 1
EXIT_BAD_INPUT = 2
EXIT_INTERNAL_ERROR = 3
EXIT_INTERRUPTED = 130

app = App(
    name="bayesguard",
    help="Measures how easily a classifier is evaded, and trains a robust one.",
    version=lambda: version("bayesguard"),
    default_parameter=Parameter(negative=()),
    help_format="plaintext",
    result_action="return_value",
)


@app.command
def protect(
    data: Path,
    /,
    *,
    options: CommonOptions,
    out: Path,
    training_options: TrainingOptions | None = None,
    overwrite: bool = False,
    run_pickle_code: bool = False,
) -> None:
    """Train a protected model on a labelled table, and compare it with an unprotected one under attack.

    Parameters
    ----------
    out
        The output directory for report.html, report.json and model.bg.
    overwrite
        Replace existing output files.
    run_pickle_code
        Load a pickled model, which runs any code in the file.
    """
    from bayesguard.cli.protect import run_protect

    training_options = training_options or TrainingOptions()
    run_protect(data, out, options, training_options, overwrite=overwrite, allow_pickle=run_pickle_code)


@app.command
def audit(
    data: Path,
    /,
    *,
    options: CommonOptions,
    model: Path,
    out: Path | None = None,
    reference: Path | None = None,
    threshold: float | None = None,
    min_recall: float | None = None,
    min_accuracy: float | None = None,
    max_false_positive_rate: float | None = None,
    overwrite: bool = False,
    run_pickle_code: bool = False,
) -> int:
    """Attack your model on a table of test rows. The exit code is 1 if it violates a limit.

    Each limit applies to the unfavourable end of a 95% confidence interval. For a bayesguard model, the
    threat and the column ranges default to those saved in it.

    Parameters
    ----------
    model
        A bayesguard, skops, LightGBM or XGBoost file.
    out
        An output directory for report.html and report.json.
    reference
        Unattacked rows, such as the training data, that determine each column's kind and range. By default
        those saved in the model are used, or else numbers are unbounded.
    threshold
        The probability at which the second class is predicted.
    min_recall
        The minimum fraction of malicious rows that is proved to be detected under attack.
    min_accuracy
        The minimum accuracy that is proved under attack.
    max_false_positive_rate
        The maximum fraction of benign rows that may be flagged.
    overwrite
        Replace existing output files.
    run_pickle_code
        Load a pickled model, which runs any code in the file.
    """
    from bayesguard.cli.audit import run_audit
    from bayesguard.cli.limits import Limits

    has_passed = run_audit(
        data,
        model,
        options,
        Limits(min_recall, min_accuracy, max_false_positive_rate),
        output_directory=out,
        reference_path=reference,
        threshold=threshold,
        overwrite=overwrite,
        allow_pickle=run_pickle_code,
    )
    return EXIT_SUCCESS if has_passed else EXIT_LIMIT_VIOLATED


@app.command
def predict(
    model: Path, data: Path, /, *, text: RepeatedString | None = None, encoding: str | None = None
) -> None:
    """Write the predicted class and the probabilities of each row to standard output, as CSV.

    Parameters
    ----------
    text
        The column of texts, if it is not named as in training.
    encoding
        The encoding of DATA, such as cp1252. By default it is detected.
    """
    from bayesguard.cli.predict import run_predict

    run_predict(model, data, text_columns=text or [], encoding=encoding)


@app.command
def init(
    data: Path,
    /,
    *,
    label: str | None = None,
    malicious: StringList | None = None,
    text: RepeatedString | None = None,
    out: Path | None = None,
    encoding: str | None = None,
) -> None:
    """Draft a commented threat file from a table.

    Parameters
    ----------
    label
        The column of class labels, which the attacker cannot change.
    malicious
        The labels whose rows the attacker edits.
    text
        A column of texts; may be repeated. No other column is then used. By default texts are detected.
    out
        The output file; by default standard output.
    encoding
        The encoding of DATA, such as cp1252. By default it is detected.
    """
    from bayesguard.cli.init import run_init

    run_init(
        data,
        label_column=label,
        malicious_labels=malicious or [],
        text_columns=text or [],
        output_path=out,
        encoding=encoding,
    )


@app.command
def demo(*, out: Path | None = None) -> None:
    """Write a small simulated table and a threat file, and protect a classifier on them.

    Parameters
    ----------
    out
        The output directory; by default a new one named bayesguard-demo.
    """
    from bayesguard.cli.demo import run_demo

    run_demo(out)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, print any error to standard error, and return the exit code.

    Parameters
    ----------
    arguments : sequence of str or None, default=None
        The command line without the program name. None uses `sys.argv`.
    """
    try:
        return app(arguments, exit_on_error=False) or EXIT_SUCCESS
    except CycloptsError:  # cyclopts has printed it
        return EXIT_BAD_INPUT
    except BrokenPipeError:
        sys.stderr.close()  # suppresses the interpreter's message about flushing standard output
        return EXIT_SUCCESS
    except (ValueError, OSError, ImportError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return EXIT_BAD_INPUT
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except Exception as error:  # Python's own exit code would be 1, which is EXIT_LIMIT_VIOLATED
        if os.environ.get("BAYESGUARD_TRACEBACK"):
            traceback.print_exc()
        summary = traceback.format_exception_only(error)[0].splitlines()[0]
        print(f"Internal error: {summary} (set BAYESGUARD_TRACEBACK=1 for details)", file=sys.stderr)
        return EXIT_INTERNAL_ERROR
