"""Record the results of seeded calls to the public API, and compare two recordings.

    python tools/snapshot record before.json [GROUP ...]
    python tools/snapshot compare before.json after.json

Arrays are compared bit for bit, so both recordings must come from the same machine and libraries.
"""

import dataclasses
import hashlib
import json
import os
import re
import sys
import tempfile
import time
import warnings
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
from cases import CASE_GROUPS
from scipy import sparse

NUMBER_PATTERN = re.compile(r"\d+(?:\.\d+)?")
TIMING_KEY = "seconds"


def flatten_result(key, value):
    """Yield one `(key, JSON value)` pair for each leaf of `value`. Tables and arrays are hashed."""
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for child_key, child in value.items():
            yield from flatten_result(f"{key}/{child_key}", child)
    elif isinstance(value, str):
        yield key, value
    elif value is None or np.isscalar(value):
        yield key, str(value)
    else:
        yield key, f"{type(value).__name__}:{hash_array(value)}"


def hash_array(array):
    if isinstance(array, pd.DataFrame | pd.Series):
        content = array.to_csv() + str(array.dtypes)
    else:
        array = array.toarray() if sparse.issparse(array) else array
        array = array if isinstance(array, np.ndarray) else array.numpy()
        content = repr((array.dtype.kind, array.tolist()))
    return hashlib.sha256(content.encode()).hexdigest()[:16]


def record_snapshot(output_path, *group_names):
    warnings.simplefilter("ignore")
    os.environ["COLUMNS"] = "400"
    snapshot = {TIMING_KEY: {}}
    for name in group_names or CASE_GROUPS:
        start = time.process_time()
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            snapshot[name] = dict(flatten_result(name, dict(CASE_GROUPS[name]())))
        snapshot[TIMING_KEY][name] = round(time.process_time() - start, 2)
        Path(output_path).write_text(json.dumps(snapshot, indent=0))


def is_reworded(before, after):
    """Return whether both values are sentences that state the same numbers."""
    if not all(isinstance(text, str) and text.count(" ") > 1 for text in (before, after)):
        return False
    return sorted(NUMBER_PATTERN.findall(before)) == sorted(NUMBER_PATTERN.findall(after))


def compare_snapshots(before_path, after_path):
    """Print the differences in each group of `after_path`. Return 1 if more than wording differs."""
    before = json.loads(Path(before_path).read_text())
    after = json.loads(Path(after_path).read_text())
    exit_code = 0
    for name, seconds in after.pop(TIMING_KEY).items():
        values = {key: (before[name].get(key), after[name].get(key)) for key in before[name] | after[name]}
        different = {key: pair for key, pair in values.items() if pair[0] != pair[1]}
        changed = {key: pair for key, pair in different.items() if not is_reworded(*pair)}
        print(
            f"{name}: {len(values)} values, {len(changed)} changed, {len(different) - len(changed)} reworded; "
            f"{before[TIMING_KEY][name]} s before, {seconds} s after"
        )
        for key, (old_value, new_value) in changed.items():
            print(f"  {key}: {old_value!r} -> {new_value!r}")
            exit_code = 1
    return exit_code


if __name__ == "__main__":
    command, *arguments = sys.argv[1:]
    sys.exit({"record": record_snapshot, "compare": compare_snapshots}[command](*arguments))
