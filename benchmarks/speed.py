"""Time each feature of the `features` package beside its peer, in a process of its own.

`python benchmarks/speed.py NAME ...` prints the rows of those features, and leaves docs/benchmarks.md unchanged.
"""

import json
import resource
import subprocess
import sys
import time
from contextlib import ExitStack
from pkgutil import resolve_name
from unittest import mock

import pandas as pd
from common import time_call
from features import FEATURES
from page import format_markdown_table, write_section

MAX_PEER_SECONDS = 6.0  # a slower peer is not run at ten times the size
MODEL_CALLS = (
    "bayesguard.models.target_model.TargetModel.predict_class_indices",
    "bayesguard.models.target_model.TargetModel.compute_scores",
)
NETWORK_MODULE = "bayesguard.models.neural.network"
NETWORK_CALLS = (
    "torch.nn.Module.__call__",
    "torch.autograd.grad",
    f"{NETWORK_MODULE}.Network.compute_posterior",
)
COLUMNS = ("Feature", "Beside", "Usual rows", "One row", "Usual", "Ten times", "Evaded", "In the model", "MB")


def measure_feature(name):
    """Return the timings of one feature. The peer runs last, so that the peak memory is bayesguard's."""
    title, prepare_comparison = FEATURES[name]
    row_counts, run_bayesguard, peer_name, run_peer = prepare_comparison()
    timings = [{"rows": row_count, **_time_runner(run_bayesguard, row_count)} for row_count in row_counts]
    peak_kilobytes = max(
        resource.getrusage(scope).ru_maxrss for scope in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )
    model_fraction = _measure_model_fraction(run_bayesguard, row_counts[-1]) if len(row_counts) == 3 else 0
    for timing in timings:
        timing["peer"] = _time_runner(run_peer, timing["rows"])
        if timing["peer"]["seconds"] > MAX_PEER_SECONDS and timing["rows"] > 1:
            break
    return {
        "title": title,
        "peer_name": peer_name,
        "timings": timings,
        "model_fraction": model_fraction,
        "peak_megabytes": peak_kilobytes // 1024,
    }


def _time_runner(runner, row_count):
    """Return the median duration and the evasion count. The warm-up call counts only if it is slow."""
    result, seconds = time_call(runner, row_count)
    if seconds < 4:
        repeats = 1 if seconds > 2.5 else 3 if seconds > 0.2 else 9
        result, seconds = time_call(runner, row_count, repeats=repeats)
    return {"seconds": seconds, "evaded": result if isinstance(result, int) else None}


def _measure_model_fraction(runner, row_count):
    """Return the fraction of the runner's time that is spent in the model's forward and backward passes."""
    call_depth = 0
    model_seconds = 0.0

    def add_timer(function):
        def call_with_timer(*args, **kwargs):
            nonlocal call_depth, model_seconds
            start_time = time.perf_counter()
            call_depth += 1
            result = function(*args, **kwargs)
            call_depth -= 1
            if call_depth == 0:
                model_seconds += time.perf_counter() - start_time
            return result

        return call_with_timer

    targets = MODEL_CALLS + (NETWORK_CALLS if NETWORK_MODULE in sys.modules else ())
    with ExitStack() as stack:
        for target in targets:
            stack.enter_context(mock.patch(target, add_timer(resolve_name(target))))
        _, total_seconds = time_call(runner, row_count)
    return model_seconds / total_seconds


def format_table_row(measurement):
    """Return the cells of `COLUMNS` for a result of `measure_feature`."""
    timings = measurement["timings"]
    time_cells = ["", "", ""]
    evasion_cell = ""
    first_index = 1 if len(timings) == 2 else 0  # two timings omit the one-row case
    for index, timing in enumerate(timings, start=first_index):
        seconds = timing["seconds"]
        time_cells[index] = f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"
        if "peer" in timing:
            speedup = timing["peer"]["seconds"] / seconds
            time_cells[index] += f", {speedup:,.0f}x" if speedup >= 10 else f", {speedup:.2g}x"
            evasion_cell = (
                "" if timing["evaded"] is None else f"{timing['evaded']} : {timing['peer']['evaded']}"
            )
    return [
        measurement["title"],
        measurement["peer_name"],
        f"{timings[-2]['rows']:,}" if len(timings) > 1 else "",
        *time_cells,
        evasion_cell,
        f"{measurement['model_fraction']:.0%}" if measurement["model_fraction"] else "",
        str(measurement["peak_megabytes"]),
    ]


def main(names):
    table_rows = []
    for name in names or FEATURES:
        process = subprocess.run(
            [sys.executable, __file__, "--one", name], stdout=subprocess.PIPE, check=True
        )
        cells = format_table_row(json.loads(process.stdout.splitlines()[-1]))
        print(*cells, sep=" | ", flush=True)
        table_rows.append(cells)
    if not names:
        write_section("speed", format_markdown_table(pd.DataFrame(table_rows, columns=COLUMNS)))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        print(json.dumps(measure_feature(sys.argv[2])))
    else:
        main(sys.argv[1:])
