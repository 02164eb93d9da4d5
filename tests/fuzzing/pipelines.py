"""Random preprocessing that suits a table and a classifier."""

import numpy as np
from lightgbm import LGBMClassifier
from sklearn import feature_selection, preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.naive_bayes import CategoricalNB, ComplementNB, MultinomialNB
from sklearn.pipeline import FeatureUnion, make_pipeline
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from fuzzing.sampling import choose_option
from fuzzing.tables import GROUP_NAME

# They accept missing values and categorical dtypes.
BOOSTER_TYPES = (LGBMClassifier, XGBClassifier, HistGradientBoostingClassifier)


def create_estimator(rng, table, classifier):
    """Return `classifier`, alone or in a pipeline with random transformers."""
    frame = table.frame
    text_names = [name for name, kind in table.kinds.items() if kind == "text"]
    has_only_category_dtypes = all(frame[name].dtype == "category" for name in text_names)
    is_native_input = isinstance(classifier, BOOSTER_TYPES) and has_only_category_dtypes
    is_complete_and_numeric = not text_names and frame.notna().all(axis=None)
    if (is_native_input or is_complete_and_numeric) and rng.random() < 0.55:
        _declare_categorical_codes(rng, table, classifier)
        return classifier
    if not text_names and rng.random() < 0.3:
        steps = _create_numeric_steps(rng, frame.drop(columns=GROUP_NAME, errors="ignore"), classifier)
        return make_pipeline(*steps, classifier)
    if rng.random() < 0.1 and table.container != "sparse":
        imputer = SimpleImputer(strategy="most_frequent")
        return make_pipeline(imputer, create_encoder(rng, classifier), classifier)
    transformer = _create_column_transformer(rng, table, classifier)
    return make_pipeline(transformer, *_create_final_steps(rng), classifier)


def create_encoder(rng, classifier):
    """Return a one-hot, ordinal or target encoder."""
    one_hot_options = [
        {},
        {},
        {"drop": "first"},
        {"drop": "if_binary"},
        {"sparse_output": False},
        {"dtype": np.float32},
        {"min_frequency": 8, "handle_unknown": "infrequent_if_exist"},
    ]
    one_hot = preprocessing.OneHotEncoder(
        **{"handle_unknown": "ignore"} | choose_option(rng, one_hot_options)
    )
    unknown_value = 199 if isinstance(classifier, CategoricalNB) else -1
    ordinal = preprocessing.OrdinalEncoder(
        handle_unknown="use_encoded_value", unknown_value=unknown_value, encoded_missing_value=198
    )
    target = preprocessing.TargetEncoder(cv=2, random_state=0)
    return choose_option(rng, [one_hot] * 4 + [ordinal] * 2 + [target])


def _create_column_transformer(rng, table, classifier):
    """Return a transformer with one branch per column, in random order. The one-hot group passes through."""
    branches = []
    for name, kind in table.kinds.items():
        if kind == "group":
            continue
        if kind == "text" or (kind == "code" and table.container != "sparse" and rng.random() < 0.4):
            imputers = [SimpleImputer(strategy="most_frequent")] * int(rng.integers(2))
            steps = [*imputers, create_encoder(rng, classifier)]
        else:
            steps = _create_numeric_steps(rng, table.frame[[name]], classifier)
        branches.append(
            (name, make_pipeline(*steps) if steps else "passthrough", [table.get_column_key(name)])
        )
    first_name = branches[0][0]
    sparse_thresholds = [0, 0.3, 1] if isinstance(classifier, XGBClassifier) else [0] * 5 + [1]
    return ColumnTransformer(
        [branches[index] for index in rng.permutation(len(branches))],
        remainder="passthrough",
        sparse_threshold=choose_option(rng, sparse_thresholds),
        transformer_weights={first_name: choose_option(rng, [-2.0, 0.5])} if rng.random() < 0.1 else None,
    )


def _declare_categorical_codes(rng, table, classifier):
    """Usually tell a booster which of its integer columns are categories."""
    is_code = [table.kinds.get(name) in ("code", "text") for name in table.input_names]
    if not any(is_code) or rng.random() < 0.3:
        return
    if isinstance(classifier, HistGradientBoostingClassifier):
        classifier.set_params(categorical_features=is_code)
    elif (
        isinstance(classifier, LGBMClassifier)
        and table.container == "array"
        and np.nanmax(table.convert_frame(table.frame)) < 1e6
    ):
        classifier.set_params(categorical_column=np.flatnonzero(is_code).tolist())


def _create_numeric_steps(rng, frame, classifier):
    """Return zero or more transformers for the numeric columns in `frame`."""
    steps = []
    has_missing = frame.isna().any(axis=None)
    if (has_missing and not isinstance(classifier, BOOSTER_TYPES)) or rng.random() < 0.15:
        steps.append(_create_imputer(rng, has_missing))
    if isinstance(classifier, CategoricalNB):
        return [*steps, preprocessing.KBinsDiscretizer(3, encode="ordinal", strategy="uniform")]
    if isinstance(classifier, MultinomialNB | ComplementNB):
        return [*steps, preprocessing.MinMaxScaler(clip=True)]
    transformer = _create_numeric_transformer(rng, frame, is_complete=bool(steps) or not has_missing)
    if rng.random() < 0.75:
        steps.append(transformer)
    if rng.random() < 0.15:
        steps.append(preprocessing.StandardScaler(with_mean=False))
    return steps


def _create_imputer(rng, has_missing):
    strategy = choose_option(rng, ["mean", "median", "most_frequent", "constant"])
    missing_value = np.nan if has_missing else choose_option(rng, [np.nan, np.nan, 1])
    imputer = SimpleImputer(missing_values=missing_value, strategy=strategy, add_indicator=rng.random() < 0.4)
    return choose_option(
        rng, [imputer] * 5 + [FeatureUnion([("value", imputer), ("mask", MissingIndicator())])]
    )


def _create_numeric_transformer(rng, frame, is_complete):
    """Return a scaler or a nonlinear transformer. `is_complete` says that its input has no missing value."""
    functions = [np.tanh, np.cbrt, np.arcsinh, np.square, np.sin]
    if frame.astype(float).min(axis=None) >= 0:
        functions += [np.log1p, np.log1p, np.sqrt] * 3
    transformers = [
        *[preprocessing.StandardScaler(with_mean=rng.random() < 0.8)] * 4,
        *[preprocessing.FunctionTransformer(choose_option(rng, functions))] * 4,
        preprocessing.MinMaxScaler(clip=rng.random() < 0.5),
        preprocessing.MaxAbsScaler(),
        preprocessing.RobustScaler(),
        preprocessing.QuantileTransformer(
            n_quantiles=8, output_distribution=choose_option(rng, ["uniform", "normal"])
        ),
        preprocessing.PowerTransformer(),
    ]
    if is_complete:
        transformers.append(preprocessing.Binarizer(threshold=choose_option(rng, [0.0, 0.3, 2.0])))
        transformers.append(
            preprocessing.KBinsDiscretizer(3, encode=choose_option(rng, ["ordinal", "onehot-dense"]))
        )
    return choose_option(rng, transformers)


def _create_final_steps(rng):
    """Return zero or one transformer of all features."""
    transformers = [
        feature_selection.VarianceThreshold(),
        feature_selection.SelectKBest(k=3),
        feature_selection.SelectPercentile(percentile=70),
        feature_selection.SelectFromModel(
            DecisionTreeClassifier(max_depth=3, random_state=0), threshold=1e-9
        ),
        feature_selection.RFE(DecisionTreeClassifier(max_depth=2, random_state=0), step=0.5),
        preprocessing.MaxAbsScaler(),
        preprocessing.Normalizer(),
    ]
    transformer = choose_option(rng, transformers)
    return [transformer] if rng.random() < 0.2 else []
