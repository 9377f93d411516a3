"""Keeps the pickles of release 0.1.0 loading.

Those pickles name the private modules and classes of that release, and hold each object's fields
under their old names. Later pickles of estimators hold the model format, and name none of these.
When one of the classes moves again, change the right-hand side of its line.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from daskelm.storage.stored_names import DECLARED

# From each old name to its name today, both within the package. No old module may exist any more,
# since a stand-in takes its place.
_MOVED = {
    "estimators.elm_searches.ELMClassifierCV": "estimators.scikit.ELMClassifierCV",
    "estimators.elm_searches.ELMRegressorCV": "estimators.scikit.ELMRegressorCV",
    "estimators.gaussian_process.GPClassifier": "estimators.gp.GPClassifier",
    "estimators.kernels.elm_kernel": "estimators.kernel_functions.elm_kernel",
    "estimators.kernels.nnk": "estimators.kernel_functions.nnk",
    "estimators.nnk_searches.NNKClassifierCV": "estimators.nnk_cv.NNKClassifierCV",
    "estimators.nnk_searches.NNKRegressorCV": "estimators.nnk_cv.NNKRegressorCV",
    "estimators.classifier.ELMClassifier": "estimators.scikit.ELMClassifier",
    "estimators.regressor.ELMRegressor": "estimators.scikit.ELMRegressor",
    "maths.calibration.Calibration": "maths.stats.calibration.Calibration",
    "maths.conformal.Conformal": "maths.stats.conformal.Conformal",
    "maths.factor.Factor": "maths.linear.qr.QRFactor",
    "maths.hidden.HiddenLayer": "maths.features.random_layer.RandomLayer",
    "maths.kernels.Finite": "maths.features.kernels.FiniteKernel",
    "maths.kernels.Given": "maths.features.kernels.FunctionKernel",
    "maths.kernels.Named": "maths.features.kernels.NamedKernel",
    "maths.kernels.Precomputed": "maths.features.kernels.PrecomputedKernel",
    "maths.moments.Moments": "maths.linear.moments.Moments",
    "maths.nystroem.KernelLayer": "maths.features.kernel_layer.KernelLayer",
    "maths.propagation.Sites": "maths.optimize.ep.Sites",
    "maths.scaling.Scaler": "maths.features.scaling.Scaler",
    "maths.sketch.Sketch": "maths.stats.sketch.RowSketch",
    "maths.targets.Classes": "maths.features.targets.ClassTargets",
    "maths.targets.LabelCounts": "maths.features.targets.LabelCounts",
    "maths.targets.Numbers": "maths.features.targets.RegressionTargets",
    "maths.targets.Tags": "maths.features.targets.MultilabelTargets",
    "selection.certificate.Certificate": "certificates.certificate.Certificate",
    "selection.probabilities.Rescaled": "selection.probability_calibration.RescaledRows",
    "selection.record.Selection": "selection.results.Selection",
    "selection.record.Table": "selection.results.ScoreTable",
    "solvers.score.Scored": "passes.evaluate.ScoredRows",
    # No pickle has these. The tests of the releases, which are never edited, import them.
    "maths.scoring.FOR_CLASSES": "maths.stats.scoring.FOR_CLASSES",
    "maths.scoring.FOR_NUMBERS": "maths.stats.scoring.FOR_NUMBERS",
    "selection.certifying.METHODS": "certificates.certify.METHODS",
    "solvers.gather.Method": "passes.solve_method.SolveMethod",
    "solvers.survey.survey_pass": "passes.statistics.statistics_pass",
}


def register_old_modules() -> None:
    """Make the modules of 0.1.0 importable. Nothing is loaded until a name is taken from one."""
    for old_name in _MOVED:
        module = f"daskelm.{old_name.rpartition('.')[0]}"
        stand_in = sys.modules[module] = _OldModule(module)
        stand_in.__spec__ = ModuleSpec(module, loader=None)


class _OldModule(ModuleType):
    """Stands in for a module that is gone, and finds its contents in their new places."""

    def __getattr__(self, name: str) -> Any:
        new_name = _MOVED.get(f"{self.__name__.removeprefix('daskelm.')}.{name}")
        if new_name is None:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        module, _, attribute = new_name.rpartition(".")
        return getattr(import_module(f"daskelm.{module}"), attribute)


def with_current_fields(value: Any) -> Any:
    """Rebuild a part of an old pickle, whose fields have the names that files know them by."""
    if isinstance(value, list):
        return [with_current_fields(item) for item in value]
    if type(value) not in DECLARED:
        return value
    python_names = DECLARED[type(value)].attributes
    fields = {
        python_names[name]: with_current_fields(field)
        for name, field in vars(value).items()
        if name in python_names  # the others are caches
    }
    return type(value)(**fields)
