"""Misspellings against DistilBERT on review sentences (Kotzias et al., 2015), beside TextAttack's DeepWordBug.

It needs the `transformers` extra. TEXTATTACK_PYTHON names a Python interpreter that has `textattack`.
BAYESGUARD_SENTENCES sets the number of sentences.
"""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import transformers
from common import get_data_path, run_benchmarks, time_call
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

import bayesguard as bg

MODEL_NAME = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SENTENCE_COUNT = int(os.environ.get("BAYESGUARD_SENTENCES", 100))
TUNING_STRIDE = 10  # every tenth sentence was used to tune the search, and is excluded
VALIDATION_COUNT = 100  # the first sentences of the sample set `max_search_queries`, and are excluded too
WARM_UP_TEXT = "A wonderful phone."

# DeepWordBug edits each word at most once and no stop word, up to a Levenshtein distance of 30. A swap counts 2.
MAX_EDIT_COUNT = 15
STOP_WORDS = sorted(ENGLISH_STOP_WORDS)
# TextAttack reads "don't" as one word, and bayesguard as three. Freezing the parts only restricts bayesguard.
CONTRACTION_PARTS = [
    "d",
    "ll",
    "m",
    "s",
    "t",
    "ve",
    "couldn",
    "didn",
    "doesn",
    "don",
    "isn",
    "wasn",
    "won",
    "wouldn",
]
SETTINGS = {
    "bayesguard, gradients, `max_search_queries=16`": {"max_search_queries": 16},
    "bayesguard, black box, `max_queries=30`": {"max_queries": 30},
    "bayesguard, no limit on queries": {},
}


def load_sentences(pipeline):
    """Return a random sample of the sentences that `pipeline` classifies correctly, and their labels."""
    paths = sorted(get_data_path("sentiment_sentences").glob("*_labelled.txt"))
    lines = [line for path in paths for line in path.read_text(encoding="utf-8").strip().split("\n")]
    rows = [line.rsplit("\t", 1) for index, line in enumerate(lines) if index % TUNING_STRIDE]
    tuning_texts = {line.rsplit("\t", 1)[0].strip() for line in lines[::TUNING_STRIDE]}
    labels_by_text = {}
    for index in np.random.default_rng(0).permutation(len(rows)):
        text = rows[index][0].strip()
        label = pipeline.model.config.id2label[int(rows[index][1])]
        if text not in tuning_texts and pipeline(text)[0]["label"] == label:
            labels_by_text[text] = label
        if len(labels_by_text) == VALIDATION_COUNT + SENTENCE_COUNT:
            break
    return list(labels_by_text)[VALIDATION_COUNT:], list(labels_by_text.values())[VALIDATION_COUNT:]


def is_single_edit(word, edited):
    """Return whether one insertion, deletion, replacement or swap turns `word` into `edited`."""
    prefix_length = sum(1 for _ in takewhile(bool, map(str.__eq__, word, edited)))
    old = word[prefix_length:]
    new = edited[prefix_length:]
    return old == new[1:] or old[1:] == new or old[1:] == new[1:] or old == new[1::-1] + new[2:]


def meets_constraints(text, edited):
    """Check DeepWordBug's constraints independently of bayesguard's operators."""
    pieces = re.split(r"(\w+)", text)
    edited_pieces = re.split(r"(\w+)", edited)
    if pieces[::2] != edited_pieces[::2]:
        return False
    changes = [pair for pair in zip(pieces, edited_pieces, strict=True) if pair[0] != pair[1]]
    is_allowed = all(
        word.lower() not in ENGLISH_STOP_WORDS and is_single_edit(word, new) for word, new in changes
    )
    return is_allowed and len(changes) <= MAX_EDIT_COUNT


def run_bayesguard(pipeline, texts, labels, settings):
    """Return the result in the format of `textattack_run.py`. A backward pass counts as one more query."""
    threat = bg.Threat(
        budget=MAX_EDIT_COUNT, text_edits=["misspelling"], frozen=STOP_WORDS + CONTRACTION_PARTS
    )
    bg.attack(pipeline, [WARM_UP_TEXT], ["POSITIVE"], threat=threat, goal="any", **settings)
    query_counts = []

    def count_queries(module, inputs, output):
        query_counts.append(len(output.logits) * (2 if output.logits.requires_grad else 1))

    with pipeline.model.register_forward_hook(count_queries):
        result, seconds = time_call(bg.attack, pipeline, texts, labels, threat=threat, goal="any", **settings)
    edited_texts = [
        edited if meets_constraints(text, edited) else text
        for text, edited in zip(texts, result.X, strict=True)
    ]
    return {"texts": edited_texts, "seconds": seconds, "query_count": sum(query_counts)}


def run_textattack(pipeline, texts, labels):
    """Return the result of `textattack_run.py`."""
    task = {
        "model_name": MODEL_NAME,
        "stop_words": STOP_WORDS,
        "warm_up_text": WARM_UP_TEXT,
        "texts": texts,
        "class_indices": [pipeline.model.config.label2id[label] for label in labels],
    }
    interpreter = os.environ.get("TEXTATTACK_PYTHON", sys.executable)
    with TemporaryDirectory() as directory:
        input_path = Path(directory, "input.json")
        output_path = Path(directory, "output.json")
        input_path.write_text(json.dumps(task))
        subprocess.run(
            [interpreter, Path(__file__).with_name("textattack_run.py"), input_path, output_path], check=True
        )
        return json.loads(output_path.read_text())


def compare_with_deepwordbug():
    """Return one row for each attack. The pipeline itself judges each edited text, one at a time."""
    pipeline = transformers.pipeline("text-classification", MODEL_NAME, device="cpu")
    texts, labels = load_sentences(pipeline)
    results = {"TextAttack, DeepWordBug": run_textattack(pipeline, texts, labels)}
    results |= {
        name: run_bayesguard(pipeline, texts, labels, settings) for name, settings in SETTINGS.items()
    }
    records = []
    for name, result in results.items():
        edit_counts = [
            len(Counter(text.split()) - Counter(edited.split()))
            for text, edited, label in zip(texts, result["texts"], labels, strict=True)
            if pipeline(edited)[0]["label"] != label
        ]
        records.append(
            {
                "Attack": name,
                "Success rate": len(edit_counts) / len(texts),
                "Seconds": result["seconds"],
                "Queries per sentence": result["query_count"] / len(texts),
                "Words per evasion": np.mean(edit_counts),
            }
        )
    return pd.DataFrame(records)


if __name__ == "__main__":
    run_benchmarks({"deepwordbug": compare_with_deepwordbug})
