"""What the user asks of a search."""

from dataclasses import dataclass

import numpy as np

from daskelm.selection.folds import FoldScheme
from daskelm.selection.grid import SubsampleOptions
from daskelm.solvers.request import FitRequest


@dataclass(frozen=True)
class SearchRequest:
    """The parameters of a search. An axis of the grid that is None gets its default values."""

    fit: FitRequest  # what all the candidates share; its alpha and its sigma are not used
    widths: np.ndarray | None
    sigmas: np.ndarray | None
    alphas: np.ndarray | None
    scheme: FoldScheme
    scoring: str
    has_default_scoring: bool  # if so, the score counts class weights beside sample weights
    alpha_per_target: bool
    one_standard_error: bool
    prune: bool | np.ndarray  # or the widths to prune to
    subsampling: SubsampleOptions
    date_inputs: tuple[int, ...] = ()  # the positions of the dates' days, if X may be read

    @property
    def default_axes(self) -> set[str]:
        """The names of the axes whose values the user has left to us."""
        axes = {"alpha": self.alphas, "n_hidden": self.widths, "sigma": self.sigmas}
        return {name for name, values in axes.items() if values is None}

    @property
    def has_units(self) -> bool:
        """Whether any candidate has hidden units. One of width 0 has only direct links."""
        return self.widths is None or bool(self.widths.any())

    @property
    def has_default_grid(self) -> bool:
        """Whether every axis is left to us. Only then may candidates or rows be left out."""
        return self.widths is None and self.sigmas is None and self.alphas is None
