"""Random classifiers, including their unusual options."""

import numpy as np
from lightgbm import LGBMClassifier
from sklearn import ensemble, linear_model, naive_bayes, svm, tree
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neighbors import KNeighborsClassifier
from xgboost import XGBClassifier, XGBRFClassifier

from fuzzing.sampling import choose_option


class AbstainingForest(ensemble.RandomForestClassifier):
    """A subclass whose `predict` differs from that of its base class."""

    def predict(self, X):
        return np.where(self.predict_proba(X).max(axis=1) > 0.8, super().predict(X), 0)


class RandomLinearClassifier(linear_model.LogisticRegression):
    """`fit` returns a plain logistic regression in which every column matters, whatever its scale."""

    def fit(self, X, y):
        rng = np.random.default_rng(self.random_state)
        values = np.asarray(X, float)
        model = linear_model.LogisticRegression(max_iter=1).fit(X, y)
        model.coef_ = rng.normal(size=model.coef_.shape) * self.C / np.ptp(values, axis=0)
        model.intercept_ = -model.coef_ @ values.mean(axis=0) + rng.normal(size=len(model.coef_)) * self.C / 3
        return model


def create_classifier(rng, class_count):
    """Return an unfitted classifier of any family."""
    factories = [create_lightgbm, create_xgboost] * 4 + [create_linear] * 7 + [create_naive_bayes] * 3
    factories += [create_histogram_boosting, create_forest] * 2 + [create_gradient_boosting, create_black_box]
    return choose_option(rng, factories)(rng, class_count)


def create_lightgbm(rng, class_count):
    binary_objectives = [None, None, "cross_entropy", "cross_entropy_lambda", "regression", "poisson"]
    options = [
        {},
        {},
        {"sigmoid": 2},
        {"zero_as_missing": True},
        {"use_missing": False},
        {"linear_tree": True},
        {"boosting_type": "dart"},
        {"boosting_type": "rf", "subsample": 0.7, "subsample_freq": 1},
        {"pred_early_stop": True, "pred_early_stop_freq": 1, "pred_early_stop_margin": 0.5},
    ]
    return LGBMClassifier(
        objective=choose_option(rng, binary_objectives if class_count == 2 else [None, "multiclassova"]),
        n_estimators=choose_option(rng, [3, 8]),
        learning_rate=choose_option(rng, [0.1, 0.6]),
        num_leaves=6,
        min_child_samples=3,
        min_data_per_group=2,
        cat_smooth=1,
        n_jobs=1,
        verbose=-1,
        random_state=0,
        **choose_option(rng, options),
    )


def create_xgboost(rng, class_count):
    objectives = ["multi:softprob", "multi:softmax"]
    if class_count == 2:
        objectives = ["binary:logistic"] * 4
        objectives += ["binary:logitraw", "binary:hinge", "reg:logistic", "count:poisson"]
    options = [
        *[{}] * 3,
        {"missing": 0},
        {"missing": -1},
        {"base_score": 0.2},
        {"max_cat_to_onehot": 1},
        {"booster": "dart", "rate_drop": 0.3},
        {"booster": "gblinear"},
        {"num_parallel_tree": 2},
        {"multi_strategy": "multi_output_tree"},
    ]
    classifier_type = choose_option(rng, [XGBClassifier] * 7 + [XGBRFClassifier])
    return classifier_type(
        objective=choose_option(rng, objectives),
        n_estimators=6,
        max_depth=3,
        learning_rate=0.6,
        enable_categorical=True,
        n_jobs=1,
        **choose_option(rng, options),
    )


def create_histogram_boosting(rng, class_count):
    return ensemble.HistGradientBoostingClassifier(
        max_iter=5, min_samples_leaf=3, max_leaf_nodes=6, learning_rate=0.6, random_state=0
    )


def create_forest(rng, class_count):
    """Return a forest or a single tree."""
    if rng.random() < 0.3:
        tree_type = choose_option(rng, [tree.DecisionTreeClassifier, tree.ExtraTreeClassifier])
        return tree_type(max_depth=5, random_state=0)
    forest_types = [ensemble.RandomForestClassifier, ensemble.ExtraTreesClassifier] * 3 + [AbstainingForest]
    forest_type = choose_option(rng, forest_types)
    class_weight = choose_option(rng, [None, None, "balanced"])
    return forest_type(4, max_depth=choose_option(rng, [3, None]), class_weight=class_weight, random_state=0)


def create_gradient_boosting(rng, class_count):
    options = [
        {},
        {"init": "zero"},
        {"init": tree.DecisionTreeClassifier(max_depth=1, random_state=0)},
        {"n_iter_no_change": 1, "tol": 0.05},
        {"loss": "exponential" if class_count == 2 else "log_loss"},
    ]
    return ensemble.GradientBoostingClassifier(
        n_estimators=6, learning_rate=0.6, random_state=0, **choose_option(rng, options)
    )


def create_linear(rng, class_count):
    logistic = linear_model.LogisticRegression(C=choose_option(rng, [1, 100]), max_iter=30)
    sgd_loss = choose_option(rng, ["hinge", "log_loss", "modified_huber"])
    ridge_type = choose_option(rng, [linear_model.RidgeClassifier, linear_model.RidgeClassifierCV])
    solver = "liblinear" if class_count == 2 else "lbfgs"
    classifiers = [
        *[logistic] * 5,
        linear_model.LogisticRegression(solver=solver, fit_intercept=False),
        linear_model.LogisticRegressionCV(Cs=2, cv=2, max_iter=10),
        *[linear_model.SGDClassifier(sgd_loss, random_state=0)] * 4,
        linear_model.Perceptron(),
        ridge_type(),
        svm.LinearSVC(max_iter=50, random_state=0),
        svm.SVC(kernel="linear", probability=True, max_iter=500, random_state=0),
        LinearDiscriminantAnalysis(),
    ]
    return choose_option(rng, classifiers)


def create_naive_bayes(rng, class_count):
    bernoulli = naive_bayes.BernoulliNB(binarize=choose_option(rng, [0.0, 0.0, 0.1, 0.3, 2, None]))
    multinomial = choose_option(rng, [naive_bayes.MultinomialNB, naive_bayes.ComplementNB])()
    categorical = naive_bayes.CategoricalNB(min_categories=200)
    gaussian = naive_bayes.GaussianNB()
    return choose_option(rng, [bernoulli] * 2 + [multinomial] * 2 + [categorical] + [gaussian] * 2)


def create_black_box(rng, class_count):
    """Return a classifier that has no exact representation."""
    return choose_option(rng, [KNeighborsClassifier(3), svm.SVC(max_iter=500)])
