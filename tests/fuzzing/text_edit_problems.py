"""Attacks with text operators on texts and mixed frames, compared with the independent obfuscators."""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer, TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.naive_bayes import BernoulliNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import bayesguard as bg
from fuzzing import classifiers
from fuzzing.characters import find_word_spans
from fuzzing.messages import create_message_generator
from fuzzing.obfuscation_search import ObfuscationSearch, get_text
from fuzzing.outcome import Outcome, format_estimator
from fuzzing.sampling import choose_option
from fuzzing.tables import Table
from fuzzing.text_alignment import compute_cost_bound
from fuzzing.text_problems import create_text_pipeline
from fuzzing.text_rules import DEFAULT_COSTS, TextRules
from fuzzing.threats import generate_rule, is_same_value
from fuzzing.wrappers import AbstainingProtectedClassifier, ThresholdWrapper

THREAT_COUNT = 4  # per model
ROW_COUNT = 5  # per attack
TRAINING_ROW_COUNT = 160
MIXED_PROBABILITY = 0.4
PROTECTED_PROBABILITY = 0.4
TIGHT_THRESHOLD_PROBABILITY = 0.5
TEXT_NAMES = ["body", "subject"]
COST_OPTIONS = [0, 0.1, 0.5, 0.7, 1, 1, 2]
BUDGET_OPTIONS = [0, 0.3, 1, 1, 1, 1.5, 2, 2, 3]


def check_text_edit_problems(rng):
    """Fit one random model, and yield an `Outcome` for each of several threats."""
    generator = create_message_generator(rng)
    is_protected = rng.random() < PROTECTED_PROBABILITY
    table = _generate_table(rng, generator, rng.random() < MIXED_PROBABILITY, is_protected)
    X = table.frame if table.container == "pandas" else table.frame["body"].tolist()
    model = _create_protected_model(rng, table, generator) if is_protected else _create_pipeline(rng, table)
    description = f"{format_estimator(model)} on {table.container} {list(table.frame)}"
    try:
        model.fit(X, table.y)
    except Exception as error:
        if is_protected:  # a user's random steps may be incompatible
            outcome = Outcome(description)
            outcome.record_error(error)
            yield outcome
        return
    if hasattr(model, "predict_proba") and rng.random() < 0.05:
        model = ThresholdWrapper(model, 0.9)
    malicious_label = choose_option(rng, [1] * 7 + [0])
    flagged_indices = np.flatnonzero(model.predict(X) == malicious_label)
    benign_texts = table.frame["body"][table.y != malicious_label].dropna().tolist()
    for _ in range(THREAT_COUNT if len(flagged_indices) else 0):
        threat, text_rules, column_rules = _generate_threat(
            rng, table, generator, malicious_label, is_protected
        )
        search = ObfuscationSearch(
            model=model,
            malicious_label=malicious_label,
            budget=threat.budget,
            text_rules=text_rules,
            column_rules=column_rules,
            benign_texts=benign_texts,
            dtypes=table.frame.dtypes if table.container == "pandas" else None,
            seed=int(rng.integers(2**30)),
        )
        rows = _list_rows(table.frame.iloc[rng.permutation(flagged_indices)[:ROW_COUNT]])
        if hasattr(model, "predict_proba") and rng.random() < TIGHT_THRESHOLD_PROBABILITY:
            search = search.tighten_threshold(rows[0])
        outcome = Outcome(f"{description} as {type(search.model).__name__} under {threat}")
        goal = choose_option(rng, ["cheapest", "any"])
        max_queries = choose_option(rng, [None] * 9 + [50])
        _check_attack(outcome, search, rows, threat, reference=X, goal=goal, max_queries=max_queries)
        yield outcome


def _check_attack(outcome, search, rows, threat, **options):
    """Run `bayesguard.attack` with `options`, and record in `outcome` how its result compares with `search`."""
    labels = [search.malicious_label] * len(rows)
    try:
        result = bg.attack(
            search.model, search.convert_rows(rows), labels, threat=threat, time_limit=0.05, **options
        )
    except Exception as error:
        outcome.record_error(error)
        return
    outcome.check_representation(result)
    is_evasion = np.asarray(search.model.predict(result.X)) != search.malicious_label
    for row_index, (row, edited) in enumerate(zip(rows, _list_rows(result.X), strict=True)):
        is_refutable = result.status[row_index] == "not_found" or result.lower_bound[row_index] > 0
        min_cost, evasion = search.find_evasion(row)[:2] if is_refutable else (np.inf, None)
        # The bound cannot show that a reported cost is too high.
        actual_cost = max(_compute_row_cost_bound(search, row, edited), result.cost[row_index])
        if result.status[row_index] != "evaded" and not all(
            map(is_same_value, row.values(), edited.values())
        ):
            actual_cost = np.inf
        fault_count = len(outcome.faults)
        outcome.check_row(result, row_index, min_cost, actual_cost, is_evasion[row_index], threat.budget)
        if len(outcome.faults) > fault_count:
            outcome.faults[-1] += f"; original {row}, returned {edited}, obfuscated {evasion}"


def _list_rows(X):
    frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame({"body": X})
    return frame.astype(object).to_dict("records")


def _compute_row_cost_bound(search, row, edited):
    cost = 0.0
    for name, old in row.items():
        if name in search.text_rules:
            cost += compute_cost_bound(search.text_rules[name], get_text(old), get_text(edited[name]))
        elif name in search.column_rules:
            cost += search.column_rules[name].compute_cost(old, edited[name])
        elif not is_same_value(old, edited[name]):
            return np.inf
    return cost


def _generate_table(rng, generator, is_mixed, allows_missing_texts):
    """Return one text column, or a frame that also has a second text column, numbers or categories."""
    y = np.arange(TRAINING_ROW_COUNT) % 2
    columns = {"body": [generator.generate_message(rng, label) for label in y]}
    kinds = {}
    if is_mixed:
        noisy_labels = y ^ (rng.random((4, len(y))) < choose_option(rng, [0.02, 0.2]))
        subjects = [generator.generate_message(rng, label, 3) for label in noisy_labels[0]]
        if allows_missing_texts:
            subjects[::7] = [None] * len(subjects[::7])
        amounts = rng.normal(noisy_labels[1] * choose_option(rng, [-3, 3])) * choose_option(rng, [1, 1e4])
        amounts[rng.random(len(y)) < choose_option(rng, [0, 0.1])] = np.nan
        optional_columns = {
            "subject": subjects,
            "amount": amounts,
            "links": rng.integers(3, size=len(y)) + 2 * noisy_labels[2],
            "channel": np.array(["web", "shop", "東京"])[rng.integers(2, size=len(y)) + noisy_labels[3]],
        }
        names = rng.permutation(list(optional_columns))[: rng.integers(1, 5)].tolist()
        columns |= {name: optional_columns[name] for name in names}
        kinds = {"amount": "real", "links": "code", "channel": "text"}
    frame = pd.DataFrame(columns)[rng.permutation(list(columns)).tolist()]
    kinds = {name: kind for name, kind in kinds.items() if name in frame}
    return Table(frame, y, kinds, "pandas" if is_mixed else "list", None)


def _create_protected_model(rng, table, generator):
    threat = bg.Threat(malicious=[1], budget=choose_option(rng, [0, 1, 2]), text_edits="all")
    if rng.random() < 0.3:
        threat, _, _ = _generate_threat(rng, table, generator, 1, True)
    estimator = None
    if table.container == "list" and rng.random() < 0.2:
        estimator = make_pipeline(_create_vectoriser(rng), BernoulliNB())
    model_type = choose_option(rng, [bg.ProtectedClassifier] * 9 + [AbstainingProtectedClassifier])
    return model_type(estimator, threat=threat, false_positive_rate=choose_option(rng, [None, 0.02, 0.1]))


def _create_pipeline(rng, table):
    if table.container == "list" and rng.random() < 0.7:
        return create_text_pipeline(rng, 2)
    factories = [classifiers.create_linear] * 5 + [classifiers.create_forest, classifiers.create_lightgbm]
    classifier = choose_option(rng, factories)(rng, 2)
    if table.container == "list":
        return make_pipeline(_create_vectoriser(rng), classifier)
    transformers = [(_create_vectoriser(rng), name) for name in table.frame if name in TEXT_NAMES]
    for name, kind in table.kinds.items():
        steps = (
            [OneHotEncoder(handle_unknown="ignore")]
            if kind == "text"
            else [SimpleImputer(), StandardScaler()]
        )
        transformers.append((make_pipeline(*steps), [name]))
    sparse_threshold = choose_option(rng, [0, 0.3, 1])
    return make_pipeline(
        make_column_transformer(*transformers, sparse_threshold=sparse_threshold), classifier
    )


def _create_vectoriser(rng):
    options = [
        *[{}] * 6,
        {"binary": True, "token_pattern": r"\w+"},
        {"lowercase": False},
        {"ngram_range": (1, 2)},
        {"analyzer": "char", "ngram_range": (1, 2)},
        {"analyzer": "char_wb", "ngram_range": (2, 3)},
    ]
    options = choose_option(rng, options)
    vectorisers = [CountVectorizer(dtype=np.float64, **options), TfidfVectorizer(**options)] * 4
    return choose_option(rng, [*vectorisers, HashingVectorizer(n_features=64, **options)])


def _generate_threat(rng, table, generator, malicious_label, is_protected):
    """Return a random threat, the `TextRules` of its text columns, and the `ColumnRule` of its other columns."""
    text = " ".join(generator.malicious_words + generator.benign_words).lower()
    words = [text[start:end] for start, end in find_word_spans(text)]
    words = list(dict.fromkeys(word for word in words if word.isalnum()))
    pipeline_form = "costs" if table.container == "list" else None
    text_edits, costs = _generate_text_edits(rng, "all" if is_protected else pipeline_form)
    synonyms = {}
    if costs and "synonym" in costs:
        synonyms = {word: rng.choice(words, 2).tolist() for word in words if rng.random() < 0.7}
    options = {
        "malicious": [malicious_label],
        "budget": choose_option(rng, BUDGET_OPTIONS),
        "text_edits": text_edits,
        "synonyms": synonyms or None,
    }
    directions = [None] * 5 + ["up", "down"]
    if table.container == "list":
        listed_words = rng.permutation(words)[: len(words) // 2].tolist()
        limits = choose_option(rng, [{}] * 4 + [{"mutable": listed_words}, {"frozen": listed_words}])
        limits = limits | {"direction": choose_option(rng, directions)}
        return bg.Threat(**options, **limits), {"body": TextRules(costs, synonyms=synonyms, **limits)}, {}
    names = [name for name in table.frame if rng.random() < (0.8 if name in TEXT_NAMES else 0.6)] or ["body"]
    text_rules = {
        name: TextRules(costs, choose_option(rng, directions), synonyms)
        for name in names
        if name in TEXT_NAMES
    }
    column_rules = {
        name: generate_rule(rng, table, name, "edits", True) for name in names if name in table.kinds
    }
    mutable = {name: bg.Change(kind="text", direction=rules.direction) for name, rules in text_rules.items()}
    mutable |= {name: rule.change for name, rule in column_rules.items()}
    return bg.Threat(**options, mutable=mutable), text_rules, column_rules


def _generate_text_edits(rng, provable_form):
    """Return the `text_edits` of a threat, and the cost of each operator that it allows.

    `provable_form` is the form under which the model has the most proofs; it is drawn most often.
    """
    form = choose_option(rng, [provable_form] * 6 + ["all", "names", "costs", "costs", "costs", None])
    if form is None:
        return None, None
    if form == "all":
        return form, DEFAULT_COSTS
    # The exact solver of a user's pipeline proves rows only under the operators that add or remove words.
    names = choose_option(rng, [list(DEFAULT_COSTS), ["insertion", "deletion", "padding", "case"]])
    names = rng.permutation(names)[: rng.integers(1, len(names) + 1)].tolist()
    if form == "names":
        return names, {name: DEFAULT_COSTS[name] for name in names}
    costs = {name: choose_option(rng, [DEFAULT_COSTS[name]] * 4 + COST_OPTIONS) for name in names}
    return costs, costs
