"""The features that speed.py times, each beside a peer.

Tables are the credit card defaults of Yeh and Lien (2009), texts the review sentences, and images CIFAR-10; no
default was tuned on these. Each feature imports its libraries when it is prepared, so that the peak memory of its
process includes no other feature's.
"""

from features import attacks, commands, estimators, network_attacks

# Name on the command line: (title in the table, function that returns a `Comparison`)
FEATURES = {
    "trees": ("`attack`, XGBoost, L-inf", attacks.prepare_xgboost_attack),
    "tree_edits": ("`attack`, LightGBM, two flips", attacks.prepare_lightgbm_attack),
    "linear": ("`attack`, logistic regression, L-inf", attacks.prepare_linear_attack),
    "search": ("`attack`, scikit-learn's MLP, by search", attacks.prepare_search_attack),
    "text": ("`attack`, TF-IDF, two words", attacks.prepare_text_attack),
    "cascade": ("`attack`, a CNN, default", network_attacks.prepare_default_attack),
    "fgsm": ("The same, FGSM", network_attacks.prepare_fgsm),
    "pgd": ("The same, PGD", network_attacks.prepare_pgd),
    "carlini_wagner": ("The same, Carlini-Wagner", network_attacks.prepare_carlini_wagner),
    "minimum_norm": ("The same, minimum norm", network_attacks.prepare_minimum_norm),
    "square": ("The same, Square, 500 queries", network_attacks.prepare_square),
    "one_pixel": ("The same, one pixel", network_attacks.prepare_one_pixel),
    "hclu": ("`hclu`, a GP on 750 rows", attacks.prepare_hclu),
    "protected_fit": ("`ProtectedClassifier.fit`, L-inf", estimators.prepare_protected_fit),
    "protected_predict": ("`ProtectedClassifier.predict_proba`", estimators.prepare_protected_predict),
    "abacra_fit": ("`ABACRAClassifier.fit`", estimators.prepare_abacra_fit),
    "abacra_predict": ("`ABACRAClassifier.predict_proba`", estimators.prepare_abacra_predict),
    "gp_fit": ("`GPClassifier.fit`", estimators.prepare_gp_fit),
    "gp_predict": ("`GPClassifier.predict_proba`", estimators.prepare_gp_predict),
    "ara_fit": ("`ARAClassifier.fit`, one particle, two epochs", estimators.prepare_ara_fit),
    "ara_predict": ("`ARAClassifier.predict_proba`", estimators.prepare_ara_predict),
    "reading": ("Reading a CSV file", commands.prepare_csv_reading),
    "report": ("`evaluate` and the page", attacks.prepare_report),
    "audit": ("`bayesguard audit`", commands.prepare_audit),
    "protect": ("`bayesguard protect`", commands.prepare_protect),
    "predict": ("`bayesguard predict`", commands.prepare_predict),
    "start_up": ("`bayesguard --help`", commands.prepare_help),
    "first_run": ("`bayesguard audit`, compiling its loops", commands.prepare_uncompiled_audit),
}
