"""Show how easily a classifier is evaded, and train one that resists the attack."""

from importlib import import_module
from importlib.util import find_spec

import lazy_loader

_TORCH_NAMES = {"ARAClassifier", "BayesianNetwork", "GPClassifier", "Langevin", "Objective", "hclu"}

# The names in `__init__.pyi` are imported on first use, so that the command line starts quickly.
_import_public_name, _, _public_names = lazy_loader.attach_stub(__name__, __file__)
__all__ = sorted(_public_names if find_spec("torch") else set(_public_names) - _TORCH_NAMES)


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    try:
        return _import_public_name(name)
    except ModuleNotFoundError as error:
        if error.name not in ("torch", "safetensors"):
            raise
        raise ModuleNotFoundError(f"{name} needs PyTorch: pip install 'bayesguard[torch]'.") from None


def __dir__() -> list[str]:
    return __all__
