"""The third-party classes and functions that a model file may contain.

skops itself trusts scikit-learn's estimators, NumPy arrays and plain data. The classes of this package
are listed in `registry`.
"""

from bayesguard.models.adapters.registry import list_trusted_types

METRIC_NAMES = "accuracy balanced_accuracy cohen_kappa f1 fbeta jaccard precision recall"
LOSS_NAMES = "brier_score_loss hamming_loss hinge_loss log_loss matthews_corrcoef zero_one_loss"
SPLITTER_NAMES = (
    "GroupKFold GroupShuffleSplit KFold LeaveOneGroupOut LeaveOneOut PredefinedSplit RepeatedKFold "
    "RepeatedStratifiedKFold ShuffleSplit StratifiedGroupKFold StratifiedKFold StratifiedShuffleSplit TimeSeriesSplit"
)
KERNEL_NAMES = "ConstantKernel DotProduct Exponentiation Matern Product RBF RationalQuadratic Sum WhiteKernel"

TRUSTED_TYPES = [
    *list_trusted_types(),
    "builtins.object",
    "collections.OrderedDict",
    "functools.partial",
    "numpy.dtype",
    *(f"numpy.{name}" for name in ("floating", "integer", "number")),
    *(f"scipy.sparse._{layout}.{layout}_{kind}" for layout in ("csc", "csr") for kind in ("array", "matrix")),
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.calibration._TemperatureScaling",
    "sklearn.compose._column_transformer.make_column_selector",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.feature_selection._mutual_info.mutual_info_classif",
    "sklearn.feature_selection._univariate_selection.chi2",
    "sklearn.feature_selection._univariate_selection.f_classif",
    "sklearn.gaussian_process._gpc._BinaryGaussianProcessClassifierLaplace",
    *(f"sklearn.gaussian_process.kernels.{name}" for name in KERNEL_NAMES.split()),
    *(f"sklearn.metrics._classification.{name}_score" for name in METRIC_NAMES.split()),
    *(f"sklearn.metrics._classification.{name}" for name in LOSS_NAMES.split()),
    *(f"sklearn.metrics._ranking.{name}_score" for name in ("average_precision", "roc_auc")),
    *(f"sklearn.metrics._scorer.{name}" for name in ("_CurveScorer", "_PassthroughScorer", "_Scorer")),
    *(f"sklearn.model_selection._split.{name}" for name in SPLITTER_NAMES.split()),
    "sklearn.multiclass._ConstantPredictor",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
    "sklearn.tree._tree.Tree",
    "sklearn.utils._bunch.Bunch",
    *(f"sklearn.utils._metadata_requests.{name}" for name in ("MetadataRequest", "MethodMetadataRequest")),
    "sklearn.utils.validation.check_array",
]
