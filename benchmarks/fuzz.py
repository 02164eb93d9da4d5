"""The long run of the differential fuzzer in tests/fuzzing. It prints the seed of each fault.

`fuzz` and `fuzz_text` generate random problems. `obfuscators` attacks the proved rows of real messages.
"""

import os
import sys
from collections import Counter
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
from common import get_data_path, load_rows, run_benchmarks, split_rows
from joblib import Parallel, delayed

import bayesguard as bg

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from fuzzing import check_seed, check_text_edit_seed
from fuzzing.obfuscation_search import ObfuscationSearch
from fuzzing.text_rules import DEFAULT_COSTS, TextRules

PROBLEM_COUNT = int(os.environ.get("BAYESGUARD_PROBLEMS", 20_000))
TEXT_PROBLEM_COUNT = int(os.environ.get("BAYESGUARD_PROBLEMS", 1_000))
FIRST_SEED = int(os.environ.get("BAYESGUARD_SEED", 10_000))
SEEDS_PER_BATCH = 200
TEXT_SEEDS_PER_BATCH = 50
EMAIL_COUNT = 2_000  # sampled before the split
ATTACKED_SMS_COUNT = 150
ATTACKED_EMAIL_COUNT = 40
MAX_ATTACKED_TEXT_LENGTH = 4_000  # the greedy search takes quadratic time
MAX_BENIGN_TEXT_LENGTH = 500
TRAINING_BUDGET = 3
ATTACK_BUDGETS = (0, 3)
COUNTER_KEYS = {  # by column title
    "Problems": "problem",
    "Safe rows": "safe",
    "Evaded": "evaded",
    "Undecided": "not_found",
    "False proofs": "false_proof",
    "False lower bounds": "false_lower_bound",
    "Infeasible evasions": "infeasible_evasion",
    "Disagreements": "disagreement",
    "Errors": "error",
}


def run_fuzzer(check_problems, problem_count, batch_size):
    """Check batches of seeds until `problem_count` is reached, and return the totals as a one-row table."""
    totals = Counter()
    with Parallel(-1) as parallel:
        for first_seed in count(FIRST_SEED, batch_size):
            seeds = range(first_seed, first_seed + batch_size)
            for seed, outcomes in zip(seeds, parallel(map(delayed(check_problems), seeds)), strict=True):
                for outcome in outcomes:
                    totals += outcome.counts + Counter(["problem"])
                    if outcome.faults:
                        print(f"Seed {seed}: {outcome.faults[0]}; {outcome.description}", flush=True)
            print(dict(totals), file=sys.stderr, flush=True)
            if totals["problem"] >= problem_count:
                return pd.DataFrame([{title: totals[key] for title, key in COUNTER_KEYS.items()}])


def run_obfuscators():
    """Protect a model of SMS and one of e-mails, and run the independent obfuscators on their proved test rows."""
    texts, labels = load_rows("sms_spam")
    messages = pd.DataFrame({"body": texts, "label": labels}).drop_duplicates("body")
    emails = pd.read_parquet(get_data_path("spamassassin/emails.parquet")).drop_duplicates("body")
    emails = emails.assign(label=(emails["label"] == "spam") * 1).sample(EMAIL_COUNT, random_state=0)
    return pd.DataFrame(
        [
            *attack_proved_rows("SMS", messages, 0.01, ATTACKED_SMS_COUNT),
            *attack_proved_rows("E-mails", emails, 0.02, ATTACKED_EMAIL_COUNT),
        ]
    )


def attack_proved_rows(dataset_name, table, false_positive_rate, row_count):
    """Yield one record for each of `ATTACK_BUDGETS`. Only the text columns of `table` are mutable."""
    frame, test_frame, y, y_test = split_rows(table.drop(columns="label"), table["label"].to_numpy())
    is_mixed = frame.shape[1] > 1
    text_names = ["subject", "body"] if is_mixed else ["body"]
    mutable = dict.fromkeys(text_names, bg.Change(kind="text")) if is_mixed else None
    create_threat = partial(bg.Threat, malicious=[1], text_edits="all", mutable=mutable)
    X = frame if is_mixed else frame["body"].tolist()
    model = bg.ProtectedClassifier(
        threat=create_threat(budget=TRAINING_BUDGET), false_positive_rate=false_positive_rate
    ).fit(X, y)
    is_attacked = (y_test == 1) & (test_frame["body"].str.len() <= MAX_ATTACKED_TEXT_LENGTH)
    rows = test_frame[is_attacked].head(row_count).to_dict("records")
    for budget in ATTACK_BUDGETS:
        search = ObfuscationSearch(
            model=model,
            malicious_label=1,
            budget=budget,
            text_rules=dict.fromkeys(text_names, TextRules(DEFAULT_COSTS)),
            column_rules={},
            benign_texts=[text[:MAX_BENIGN_TEXT_LENGTH] for text in frame["body"][y == 0]],
            dtypes=frame.dtypes if is_mixed else None,
        )
        result = bg.attack(
            model,
            search.convert_rows(rows),
            [1] * len(rows),
            threat=create_threat(budget=budget),
            reference=X,
        )
        search_results = [search.find_evasion(row) for row in rows]
        is_evaded = np.array([search_result.evasion is not None for search_result in search_results])
        yield {
            "Data": dataset_name,
            "Budget": budget,
            "Rows": len(rows),
            "Proved": result.counts["safe"],
            "Evaded by the obfuscators": is_evaded.sum(),
            "Obfuscated texts": sum(search_result.query_count for search_result in search_results),
            "Refuted proofs": (is_evaded & (result.status == "safe")).sum(),
        }


if __name__ == "__main__":
    run_benchmarks(
        {
            "fuzz": partial(run_fuzzer, check_seed, PROBLEM_COUNT, SEEDS_PER_BATCH),
            "fuzz_text": partial(run_fuzzer, check_text_edit_seed, TEXT_PROBLEM_COUNT, TEXT_SEEDS_PER_BATCH),
            "obfuscators": run_obfuscators,
        }
    )
