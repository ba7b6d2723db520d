"""Regression on JAX: any loss, sign and order constraints, and a fast bootstrap."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxreg.errors import (
    ConfigError,
    ConstraintError,
    ConvergenceError,
    DataError,
    DeviceError,
    JaxregError,
    JaxregWarning,
    LossError,
    OptionError,
    SeparationError,
)
from jaxreg.penalties import elastic_net, firth, lasso, ridge

if TYPE_CHECKING:
    from jaxreg import losses, simulation
    from jaxreg.constraints import decaying, inequalities, monotone
    from jaxreg.losses import loss
    from jaxreg.model.bootstrap import Bootstrap
    from jaxreg.model.comparison import compare
    from jaxreg.model.fit import Fit
    from jaxreg.model.fitting import fit
    from jaxreg.model.path import Path, path
    from jaxreg.model.saving import load
    from jaxreg.solvers.sgd_options import SGD

__version__ = "0.1.0"
__all__ = [
    "SGD",
    "Bootstrap",
    "ConfigError",
    "ConstraintError",
    "ConvergenceError",
    "DataError",
    "DeviceError",
    "Fit",
    "JaxregError",
    "JaxregWarning",
    "LossError",
    "OptionError",
    "Path",
    "SeparationError",
    "compare",
    "decaying",
    "elastic_net",
    "firth",
    "fit",
    "inequalities",
    "lasso",
    "load",
    "loss",
    "losses",
    "monotone",
    "path",
    "ridge",
    "simulation",
]

# These load on first use, since JAX takes a second to import and `jaxreg --help` needs none of it.
_HOMES = {
    "Bootstrap": "model.bootstrap",
    "Fit": "model.fit",
    "Path": "model.path",
    "SGD": "solvers.sgd_options",
    "compare": "model.comparison",
    "decaying": "constraints",
    "fit": "model.fitting",
    "inequalities": "constraints",
    "load": "model.saving",
    "loss": "losses",
    "monotone": "constraints",
    "path": "model.path",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"jaxreg.{_HOMES[name]}"), name)
    if name in ("losses", "plots", "simulation", "sklearn"):
        return importlib.import_module(f"jaxreg.{name}")
    raise AttributeError(f"module 'jaxreg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
