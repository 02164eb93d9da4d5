"""Accuracy, time and memory of the command line on real and large tables."""

import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from common import SPLIT_COUNT, average_records, get_data_path, run_benchmarks

from bayesguard.cli.demo import DEMO_THREAT_TOML, simulate_payments

OPTIONS_BY_TABLE = {
    "paper/reviews.csv": "--label label --malicious 0",
    "paper/spam_binary.csv": "--label spam --malicious 1",
    "paper/malware.csv": "--label label --benign 0",
    "spambase/spambase.csv": "--label spam --malicious 1",
    "sentiment_sentences/amazon_cells_labelled.txt": "--label 1 --malicious 0",
    "sentiment_sentences/imdb_labelled.txt": "--label 1 --malicious 0",
    "sentiment_sentences/yelp_labelled.txt": "--label 1 --malicious 0",
    "sms_spam/SMSSpamCollection": "--label 0 --malicious spam",
    "sms_spam/spam.csv": "--label v1 --malicious spam --text v2",
    "phishing_url/dataset_phishing.csv": "--label status --malicious phishing",
    "untidy/bank-additional.csv": "--label y --malicious yes",
    "untidy/default of credit card clients.xlsx": "--label 'default payment next month' --malicious 1",
    "nsl_kdd/KDDTrain+_20Percent.txt": "--label 41 --benign normal --ignore 42",
    "nsl_kdd/KDDTest+.txt": "--label 41 --benign normal --ignore 42",
}


def measure_command(*arguments):
    """Run `bayesguard` in a subprocess, and return its duration and peak memory."""
    start_time = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "bayesguard", *map(str, arguments)], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    return {"Seconds": time.perf_counter() - start_time, "MB": usage.ru_maxrss / 1024}


def run_protect(*arguments):
    """Run `bayesguard protect`, and return the models of its report and its resource usage."""
    with TemporaryDirectory() as output_directory:
        usage = measure_command("protect", *arguments, "--out", output_directory)
        report = json.loads(Path(output_directory, "report.json").read_text())
    return report["models"], usage


def summarise_protect(*arguments):
    """Run `bayesguard protect`, and return the accuracies of both models and the resource usage."""
    models, usage = run_protect(*arguments)
    original = models["original"]
    protected = models["protected"]
    return {
        "Plain, no attack": original["accuracy_at_own_threshold"],
        "Plain, adaptive": original["adaptive"]["accuracy"]["value"],
        "Protected, no attack": protected["no_attack"]["accuracy"]["value"],
        "Protected, adaptive": protected["adaptive"]["accuracy"]["value"],
        "Undecided rows": protected["adaptive"]["statuses"]["not_found"],
        **usage,
    }


def measure_protect_accuracy():
    """Run `protect` on Spambase with several seeds, and once on NSL-KDD."""
    arguments = (get_data_path("spambase/spambase.csv"), "--label", "spam", "--malicious", 1, "--budget", 2)
    records = [
        {"Data": "Spambase, any 2 edits"} | summarise_protect(*arguments, "--seed", seed)
        for seed in range(SPLIT_COUNT)
    ]
    records.append({"Data": "NSL-KDD, `nsl_kdd.toml`"} | _protect_nsl_kdd())
    return average_records(records, "Data")


def _protect_nsl_kdd():
    """Run `protect` on NSL-KDD, with column names and with the attack types grouped into five classes."""
    column_names = pd.read_csv(get_data_path("nsl_kdd/field_names.csv"), header=None)[0].tolist()
    class_by_attack_type = dict(
        pd.read_csv(get_data_path("nsl_kdd/attack_types.csv"), header=None).to_numpy()
    )
    table = pd.read_csv(
        get_data_path("nsl_kdd/KDDTrain+_20Percent.txt"), names=[*column_names, "kind", "difficulty"]
    )
    threat_path = Path(__file__).with_name("nsl_kdd.toml")
    with TemporaryDirectory() as directory:
        data_path = Path(directory, "nsl_kdd.csv")
        table.assign(kind=table["kind"].map(class_by_attack_type)).to_csv(data_path, index=False)
        return summarise_protect(
            data_path, "--label", "kind", "--ignore", "difficulty", "--threat", threat_path
        )


def measure_card_fraud():
    """Run `protect` with its defaults: no key columns, the latest quarter as test rows, 1% false positives."""
    records = []
    for budget in (2, 1):
        options = ("--label", "TX_FRAUD", "--malicious", 1, "--budget", budget)
        models, usage = run_protect(get_data_path("card_fraud/transactions.parquet"), *options)
        for name, title in (("original", "LightGBM"), ("protected", "Protected")):
            clean = models[name]["no_attack"]
            adaptive = models[name]["adaptive"]
            record = {
                "Edits": budget,
                "Model": title,
                "False positives": clean["false_positive_rate"]["value"],
                "Recall, no attack": clean["recall"]["value"],
                "Proved recall": adaptive["proved_recall"],
                "Undecided rows": adaptive["statuses"]["not_found"],
            }
            records.append(record | (usage if name == "protected" else {}))
    return pd.DataFrame(records)


def measure_emails():
    """Run `protect` on whole e-mails with its defaults: cost-free edits, padding, and a budget of 2."""
    records = []
    for seed in range(SPLIT_COUNT):
        options = ("--label", "label", "--malicious", "spam", "--seed", seed)
        models, usage = run_protect(get_data_path("spamassassin/emails.parquet"), *options)
        for name, title in (("original", "TF-IDF"), ("protected", "Protected")):
            clean = models[name]["no_attack"]
            record = {
                "Model": title,
                "False positives": clean["false_positive_rate"]["value"],
                "Recall, no attack": clean["recall"]["value"],
                "Recall, padding alone": models[name]["operators"]["padding"]["recall"]["value"],
                "Recall, attack found": models[name]["adaptive"]["recall"]["value"],
                "Proved recall": models[name]["adaptive"]["proved_recall"],
            }
            records.append(record | (usage if name == "protected" else {}))
    return pd.DataFrame(records).groupby("Model", sort=False, as_index=False).mean()


def check_published_tables():
    """Run `protect` on each labelled table as it was published. The results are only printed."""
    for relative_path, options in OPTIONS_BY_TABLE.items():
        record = summarise_protect(get_data_path(relative_path), *shlex.split(options))
        print(relative_path, record, flush=True)


def measure_scaling():
    """Measure `protect` and `predict` on simulated payments of three sizes."""
    records = []
    for row_count in (10_000, 100_000, 1_000_000):
        with TemporaryDirectory() as directory:
            data_path = Path(directory, "payments.csv")
            threat_path = Path(directory, "threat.toml")
            simulate_payments(row_count).to_csv(data_path, index=False)
            threat_path.write_text(DEMO_THREAT_TOML)
            options = ("--label", "verdict", "--threat", threat_path, "--out", directory)
            usage_by_command = {
                "protect": measure_command("protect", data_path, *options),
                "predict": measure_command("predict", Path(directory, "model.bg"), data_path),
            }
        record = {"Rows": row_count}
        for command, usage in usage_by_command.items():
            record |= {f"`{command}`, {unit}": value for unit, value in usage.items()}
        records.append(record)
    return pd.DataFrame(records)


if __name__ == "__main__":
    run_benchmarks(
        {
            "protecting": measure_protect_accuracy,
            "card_fraud": measure_card_fraud,
            "emails": measure_emails,
            "scale": measure_scaling,
            "tables": check_published_tables,
        }
    )
