"""The recorded calls. Each group yields `(name, result)` pairs and uses the public API alone."""

import inspect
import io
import json
import re
from contextlib import redirect_stderr, redirect_stdout
from itertools import product
from pathlib import Path

import inputs
import joblib
import numpy as np
import torch
from lightgbm import LGBMClassifier
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import BernoulliNB, GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PowerTransformer, StandardScaler
from sklearn.svm import SVC
from xgboost import XGBClassifier

import bayesguard as bg
from bayesguard.cli import main

RESULT_FIELDS = ("X", "status", "cost", "lower_bound", "method", "hidden_gradients", "proof_obstacle")
EDIT_THREAT = bg.Threat(malicious=[1], budget=1)
TABULAR_THREATS = {
    "edits": EDIT_THREAT,
    "priced": bg.Threat(
        malicious=[1],
        budget=3,
        mutable={
            "amount": bg.Change(unit_cost=0.1, direction="down"),
            "links": bg.Change(step=2),
            "is_new": bg.Change(cost=2),
        },
    ),
    "l1": bg.Threat(malicious=[1], budget=1.5, norm="l1", scale="std"),
    "l2": bg.Threat(malicious=[1], budget=1, norm="l2", scale="std", frozen=["is_new"]),
    "linf": bg.Threat(malicious=[1], budget=0.4, norm="linf", scale="std"),
    "related": bg.Threat(
        malicious=[1], budget=2, mutable=["links", "score"], relations=["score <= links + 9"]
    ),
}
IMAGE_THREATS = {
    norm: bg.Threat(budget=budget, norm=norm, bounds=(0, 1), kind="real")
    for norm, budget in {"linf": 0.2, "l2": 1, "l1": 3, "edits": 3}.items()
}


def describe_result(result):
    return {name: getattr(result, name) for name in RESULT_FIELDS}


def describe_report(report):
    visible_text = re.sub(r"(?s)<(style|svg).*?</\1>|<[^>]*>", " ", report.to_html())
    return {
        "json": json.loads(report.to_json()),
        "table": report.table,
        "text": str(report),
        "html": " ".join(visible_text.split()),
    }


def build_frame_pipeline(classifier, handle_unknown="error"):
    encoder = make_column_transformer(
        (OneHotEncoder(sparse_output=False, handle_unknown=handle_unknown), ["channel"]),
        remainder=make_pipeline(SimpleImputer(), StandardScaler()),
    )
    return make_pipeline(encoder, classifier)


def record_tabular_attacks():
    X, y = inputs.generate_table()
    classifiers = [
        LogisticRegression(),
        GaussianNB(),
        RandomForestClassifier(10, max_depth=5, random_state=0),
        GradientBoostingClassifier(n_estimators=15, random_state=0),
        HistGradientBoostingClassifier(max_iter=15),
        LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1),
        XGBClassifier(n_estimators=15, n_jobs=1),
        SVC(),
    ]
    for classifier in classifiers:
        model = build_frame_pipeline(classifier).fit(X, y)
        for (name, threat), goal in product(TABULAR_THREATS.items(), ("cheapest", "any")):
            result = bg.attack(model, X[:40], y[:40], threat=threat, reference=X, goal=goal, time_limit=0.2)
            yield f"{type(classifier).__name__}/{name}/{goal}", describe_result(result)

    X, y = inputs.generate_numeric_table()
    booster = LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1).fit(X, y)
    models = {
        "lightgbm": booster.booster_,
        "xgboost": XGBClassifier(n_estimators=15, n_jobs=1).fit(X, y).get_booster(),
        "threshold": bg.Deployed(booster, threshold=0.2),
        "function": bg.Deployed(lambda rows: booster.predict_proba(rows)[:, 1], threshold=0.5),
        "power": make_pipeline(PowerTransformer(), LogisticRegression()).fit(X, y),
    }
    for (name, model), norm, max_queries in product(models.items(), ("edits", "linf"), (None, 200)):
        result = bg.attack(
            model, X[:30], y[:30], threat=TABULAR_THREATS[norm], reference=X, max_queries=max_queries
        )
        yield f"{name}/{norm}/{max_queries}", describe_result(result)

    X, y = inputs.generate_binary_table()
    y = y + y * X[:, 0]
    for classifier, convert, target in product(
        (BernoulliNB(), LogisticRegression(), SVC()), (np.asarray, sparse.csr_matrix), (None, 0)
    ):
        model = classifier.fit(convert(X), y)
        result = bg.attack(
            model, convert(X[:40]), y[:40], threat=bg.Threat(budget=2), reference=convert(X), target=target
        )
        yield f"multiclass/{type(model).__name__}/{convert.__name__}/{target}", describe_result(result)


def record_text_attacks():
    texts, y = inputs.generate_texts()
    vectorisers = [CountVectorizer(), TfidfVectorizer(sublinear_tf=True), CountVectorizer(ngram_range=(1, 2))]
    classifiers = [LogisticRegression(), MultinomialNB(), RandomForestClassifier(5, random_state=0)]
    threats = [
        bg.Threat(malicious=[1], budget=2),
        bg.Threat(malicious=[1], budget=3, direction="up", frozen=["muma"]),
    ]
    for index, (vectoriser, classifier, threat) in enumerate(product(vectorisers, classifiers, threats)):
        model = make_pipeline(clone(vectoriser), clone(classifier)).fit(texts, y)
        yield index, describe_result(bg.attack(model, texts[:20], y[:20], threat=threat, reference=texts))


def record_networks():
    X, y = inputs.load_images()
    threat = IMAGE_THREATS["linf"]
    for objective in ("paper", "adversarial", "logit_pairing", "trades", "none"):
        model = bg.ARAClassifier(
            inputs.build_module(), threat=threat, objective=objective, n_particles=1, epochs=6
        ).fit(X, y)
        yield f"objective/{objective}", model.predict_proba(X)
    for norm, threat in IMAGE_THREATS.items():
        ensemble = bg.ARAClassifier(inputs.build_module(), threat=threat, n_particles=2, epochs=4).fit(X, y)
        yield (
            f"ara/{norm}",
            (ensemble.predict_proba(X), ensemble.predict_uncertainty(X), ensemble.energy_gap(X, y)),
        )
        yield f"auto/{norm}", describe_result(bg.attack(ensemble, X[:12], y[:12], threat=threat))
        settings = {
            "fgsm": {},
            "pgd": {"restarts": 2},
            "minimum_norm": {},
            "square": {"steps": 100},
            "carlini_wagner": {"steps": 20},
            "one_pixel": {"steps": 5},
        }
        for method, method_settings in settings.items():
            try:
                result = bg.attack(
                    model.network_.module,
                    torch.tensor(X[:12]),
                    y[:12],
                    threat=threat,
                    method=method,
                    **method_settings,
                )
                yield f"{method}/{norm}", describe_result(result)
            except ValueError:
                yield f"{method}/{norm}", "ValueError"
    yield (
        "report",
        describe_report(
            bg.evaluate({"ara": ensemble}, X[:10], y[:10], threat=IMAGE_THREATS["linf"], rejection_rate=None)
        ),
    )

    X, y = inputs.generate_numeric_table(300)
    for name in ("priced", "l2"):
        model = bg.ARAClassifier(
            inputs.build_module(5, 2),
            threat=TABULAR_THREATS[name],
            n_particles=2,
            epochs=4,
            sampler="sgld",
            learning_rate=0.001,
        ).fit(X, y)
        yield (
            f"table/{name}",
            describe_result(bg.attack(model, X[:20], y[:20], threat=TABULAR_THREATS[name], reference=X)),
        )


def record_uncertainty():
    X, y = inputs.load_images(class_count=2)
    X = X.reshape(len(X), -1)[:120]
    y = y[:120]
    models = {"gp": bg.GPClassifier(), "sparse": bg.GPClassifier(n_inducing=16)}
    for posterior in ("variational", "dropout", "ensemble"):
        models[posterior] = bg.BayesianNetwork(
            inputs.build_module(class_count=2), posterior=posterior, epochs=10
        )
    for name, model in models.items():
        model.fit(X, y)
        yield name, (model.predict_proba(X), model.predict_uncertainty(X), tuple(model.gradients(X[:5])))
        yield f"{name}/hclu", describe_result(bg.hclu(model, X[:4], y[:4], confidence=0.8, bounds=(0, 1)))
    for norm in ("linf", "edits"):
        yield (
            f"hclu/{norm}",
            describe_result(
                bg.hclu(
                    models["gp"], X[:4], confidence=0.55, threat=IMAGE_THREATS[norm], max_uncertainty=None
                )
            ),
        )
    forest = RandomForestClassifier(10, random_state=0).fit(X, y)
    yield (
        "surrogate",
        describe_result(
            bg.hclu(forest, X[:3], confidence=0.7, bounds=(0, 1), reference=X, max_uncertainty=None)
        ),
    )
    yield (
        "gate",
        describe_report(
            bg.evaluate(
                {"gp": models["gp"]}, X[:8], y[:8], threat=bg.Threat(budget=3, norm="l2", bounds=(0, 1))
            )
        ),
    )


def record_protection():
    table = inputs.generate_table()
    numeric_table = inputs.generate_numeric_table(300)
    texts = inputs.generate_texts()
    X, y = inputs.generate_binary_table()
    cases = {
        "default": (None, EDIT_THREAT, table, {}),
        "linf": (None, TABULAR_THREATS["linf"], table, {}),
        "frozen": (None, TABULAR_THREATS["priced"], table, {"false_positive_rate": 0.05}),
        "rare": (None, EDIT_THREAT, inputs.generate_table(1500, 0.06), {}),
        "logistic": (build_frame_pipeline(LogisticRegression(), "ignore"), TABULAR_THREATS["l2"], table, {}),
        "xgboost": (
            XGBClassifier(n_estimators=8, n_jobs=1),
            EDIT_THREAT,
            numeric_table,
            {"utility": [[0, -1], [-3, 0]], "prevalence": 0.2},
        ),
        "multiclass": (LogisticRegression(), bg.Threat(malicious=[1, 2], budget=1), (X, y + y * X[:, 0]), {}),
        "text": (None, bg.Threat(malicious=[1], budget=2), texts, {}),
        "text_bayes": (make_pipeline(CountVectorizer(), MultinomialNB()), EDIT_THREAT, texts, {}),
    }
    for name, (estimator, threat, (X, y), settings) in cases.items():
        model = bg.ProtectedClassifier(estimator, threat=threat, **settings).fit(X, y)
        bg.save(model, f"{name}.bg")
        yield (
            name,
            (
                model.method_,
                model.shift_,
                model.trials_,
                model.protection_status_,
                bg.load(f"{name}.bg").predict_proba(X),
            ),
        )
        yield (
            f"{name}/report",
            describe_report(bg.evaluate({"protected": model}, X[:80], y[:80], threat=threat, reference=X)),
        )


def record_abacra():
    X, y = inputs.generate_binary_table()
    threat = bg.Threat(malicious=[1], budget=2, mutable=range(6))
    fitted = LogisticRegression().fit(X, y)
    attackers = [
        bg.Attacker(),
        bg.Attacker.common_knowledge(),
        bg.Attacker(strategy="cheapest", rate=0.7),
        bg.Attacker(origins="inverse", temperature=0.2, deviation=0.2, effort=0.1, levels=2),
        bg.Attacker(
            rate=(1, 4), levels=2, types=[(3, bg.Attacker()), (1, bg.Attacker(strategy="good_words"))]
        ),
    ]
    for index, attacker in enumerate(attackers):
        yield f"simulate/{index}", bg.simulate(fitted, X, y, threat=threat, attacker=attacker)
    models = {
        "default": bg.ABACRAClassifier(LogisticRegression(), threat=threat),
        "columns": bg.ABACRAClassifier(
            LogisticRegression(), threat=threat, attacker=attackers[-1], summaries=range(8)
        ),
        "mixture": bg.ABACRAClassifier(
            BernoulliNB(), threat=threat, prior="mixture", summaries=4, tolerance=1, n_samples=20
        ),
        "paper": bg.ABACRAClassifier.paper(LogisticRegression(), threat=threat),
        "acra": bg.ACRAClassifier(BernoulliNB(), threat=threat),
        "dalvi": bg.ACRAClassifier.dalvi(BernoulliNB(), threat=threat),
    }
    for name, model in models.items():
        yield name, model.fit(X, y).predict_proba(X)
    yield (
        "report",
        describe_report(bg.evaluate(models | {"plain": fitted}, X[:60], y[:60], threat=threat, reference=X)),
    )
    model = models["columns"]
    for method in ("table", "rejection", "mcmc", "tolerance_chain"):
        origins = model.sample_origins(X[:1], 30, method=method)
        yield f"origins/{method}", (origins.X, origins.acceptance_rate, origins.effective_size)
    yield "sensitivity", bg.sensitivity(models["paper"], X[:200], y[:200], X[200:240], y[200:240]).table
    arriving = bg.simulate(fitted, X, y, threat=threat, attacker=attackers[2])
    model.update(arriving[y == 1], y[y == 1])
    yield "update", (model.attack_rate_, model.predict_proba(X), model.tamper_probability(X))

    X, y = inputs.generate_table(300)
    model = bg.ABACRAClassifier(
        build_frame_pipeline(LogisticRegression()), threat=EDIT_THREAT, attacker=bg.Attacker(levels=2)
    ).fit(X, y)
    yield (
        "frame",
        (
            model.predict_proba(X),
            describe_result(bg.attack(model, X[:30], y[:30], threat=EDIT_THREAT, reference=X)),
        ),
    )


def record_commands():
    X, y = inputs.generate_table(600)
    table = X.assign(customer_id=np.arange(len(y)) * 7 + 1000, label=np.where(y, "fraud", "ok"))
    table.to_csv("table.csv", index=False)
    dates = np.datetime64("2024-01-01") + np.arange(len(y))
    table.assign(day=dates).to_csv("dated.csv", index=False, sep=";", decimal=",")
    texts, text_labels = inputs.generate_texts()
    Path("texts.tsv").write_text(
        "text\tlabel\n"
        + "".join(f"{text}\t{label}\n" for text, label in zip(texts, text_labels, strict=True))
    )
    joblib.dump(build_frame_pipeline(LogisticRegression()).fit(X, table["label"]), "model.pkl")
    command_lines = [
        "demo --out demo",
        "init table.csv --label label --malicious fraud --out threat.toml",
        "protect table.csv --label label --malicious fraud --budget 1 --out table",
        "protect dated.csv --label label --malicious fraud --budget 5 --model logistic --out dated",
        "protect texts.tsv --label label --malicious 1 --out texts",
        "audit table.csv --label label --model table/model.bg --min-recall 0.99 --out gate",
        "audit table.csv --label label --model model.pkl --run-pickle-code --threat threat.toml "
        "--reference table.csv --out pickle",
        "audit table.csv --label label --model model.pkl",
        "predict table/model.bg table.csv",
        "predict texts/model.bg texts.tsv",
        "protect table.csv --label missing --malicious fraud --out error",
    ]
    for command_line in command_lines:
        with (
            redirect_stdout(io.TextIOWrapper(io.BytesIO())) as stdout,
            redirect_stderr(io.StringIO()) as stderr,
        ):
            exit_code = main(command_line.split())
        stdout.seek(0)
        yield command_line, (exit_code, stdout.read(), stderr.getvalue())
    yield "threat", repr(bg.read_threat("threat.toml"))
    yield "files", sorted(map(str, Path().rglob("*.*")))
    for path in sorted(Path().glob("*/report.json")):
        yield str(path), json.loads(path.read_text())


def record_signatures():
    for name in bg.__all__:
        public_object = getattr(bg, name)
        members = (
            dict(inspect.getmembers(public_object, inspect.isroutine))
            if inspect.isclass(public_object)
            else {}
        )
        for member_name, member in (members | {"": public_object}).items():
            if not member_name.startswith("_") and not (member.__module__ or "").startswith("sklearn"):
                parameters = inspect.signature(member).parameters.values()
                yield (
                    f"{name}.{member_name}",
                    ",".join(f"{p.kind.name}:{p.name}={p.default!r}".replace(" ", "") for p in parameters),
                )


CASE_GROUPS = {
    "signatures": record_signatures,
    "tabular": record_tabular_attacks,
    "text": record_text_attacks,
    "networks": record_networks,
    "uncertainty": record_uncertainty,
    "protection": record_protection,
    "abacra": record_abacra,
    "commands": record_commands,
}
