"""The kernel models that choose their own sigma and alpha."""

from collections.abc import Callable, Mapping
from typing import Any

from sklearn.utils import Tags

from daskelm.estimators.nnk import NNKClassifier, NNKRegressor
from daskelm.estimators.search import BaseSearch, ClassifierSearch, RegressorSearch
from daskelm.maths.features.scaling import Scaler


class KernelSearch(BaseSearch):
    n_centers: int | str | None
    kernel: Any

    prune = False
    _width_name = "n_centers"

    @property
    def widths(self) -> Any:  # type: ignore[override]
        return self.n_centers or 0  # the family's shape has the number itself

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags


class NNKRegressorCV(RegressorSearch, KernelSearch):
    """An `NNKRegressor` whose sigma and alpha are chosen by validation, out of core.

    The centres are drawn once, from all the rows, and shared among the folds. Where every row is
    one, each fold's model is the exact model of its training rows. n_centers="auto" is 2,048 for
    the squared loss and 1,024 for the others, halved until the search is within the memory limit.

    The parameters and attributes are those of `NNKRegressor` and `ELMRegressorCV`, and
    `best_params_` has "n_centers", "sigma" and "alpha".
    """

    _kind = NNKRegressor

    def __init__(
        self,
        sigmas: Any = "auto",
        *,
        alphas: Any = "auto",
        n_centers: int | str | None = "auto",
        method: str = "kfold",
        cv: Any = 5,
        folds: str = "auto",
        scoring: str | None = None,
        clip: Any = None,
        alpha_per_target: bool = False,
        one_standard_error: bool = False,
        blocks: int | str = "auto",
        block_size: int | str = "auto",
        all_pairs: bool = True,
        kernel: str | Callable[..., Any] = "nnk",
        bias_scale: float | str = 1.0,
        scaling: str | Scaler | None = "standard",
        loss: str = "squared",
        epsilon: float | str = "auto",
        quantile: float = 0.5,
        solver: str = "auto",
        tol: float | str = "auto",
        max_iter: int = 300,
        cache: str = "auto",
        missing: str = "error",
        precision: str = "auto",
        random_state: Any = None,
    ) -> None:
        self.sigmas = sigmas
        self.alphas = alphas
        self.n_centers = n_centers
        self.method = method
        self.cv = cv
        self.folds = folds
        self.scoring = scoring
        self.clip = clip
        self.alpha_per_target = alpha_per_target
        self.one_standard_error = one_standard_error
        self.blocks = blocks
        self.block_size = block_size
        self.all_pairs = all_pairs
        self.kernel = kernel
        self.bias_scale = bias_scale
        self.scaling = scaling
        self.loss = loss
        self.epsilon = epsilon
        self.quantile = quantile
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.cache = cache
        self.missing = missing
        self.precision = precision
        self.random_state = random_state


class NNKClassifierCV(ClassifierSearch, KernelSearch):
    """An `NNKClassifier` whose sigma and alpha are chosen by validation, out of core.

    It searches as `NNKRegressorCV` does, and gives probabilities as `ELMClassifierCV` does.
    """

    _kind = NNKClassifier

    def __init__(
        self,
        sigmas: Any = "auto",
        *,
        alphas: Any = "auto",
        n_centers: int | str | None = "auto",
        method: str = "kfold",
        cv: Any = 5,
        folds: str = "auto",
        scoring: str | None = None,
        one_standard_error: bool = False,
        blocks: int | str = "auto",
        block_size: int | str = "auto",
        all_pairs: bool = True,
        kernel: str | Callable[..., Any] = "nnk",
        bias_scale: float | str = 1.0,
        scaling: str | Scaler | None = "standard",
        loss: str = "squared",
        class_weight: Mapping[Any, float] | str | None = None,
        solver: str = "auto",
        tol: float | str = "auto",
        max_iter: int = 300,
        cache: str = "auto",
        missing: str = "error",
        precision: str = "auto",
        random_state: Any = None,
    ) -> None:
        self.sigmas = sigmas
        self.alphas = alphas
        self.n_centers = n_centers
        self.method = method
        self.cv = cv
        self.folds = folds
        self.scoring = scoring
        self.one_standard_error = one_standard_error
        self.blocks = blocks
        self.block_size = block_size
        self.all_pairs = all_pairs
        self.kernel = kernel
        self.bias_scale = bias_scale
        self.scaling = scaling
        self.loss = loss
        self.class_weight = class_weight
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.cache = cache
        self.missing = missing
        self.precision = precision
        self.random_state = random_state
