"""Decides what a fit is to be: its task, and one model or a search."""

import logging
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from daskelm.data.dataset import Dataset
from daskelm.data.tables.names import as_list
from daskelm.data.tables.table import Request
from daskelm.errors import InputError, MemoryLimitError, SelectionWarning, warn
from daskelm.estimators.elm_cv import ELMClassifierCV, ELMRegressorCV
from daskelm.estimators.gp import GPClassifier
from daskelm.estimators.nnk_cv import NNKClassifierCV, NNKRegressorCV
from daskelm.estimators.parameters import check_parameters
from daskelm.estimators.search import BaseSearch
from daskelm.maths.features.targets import (
    ClassTargets,
    MultilabelTargets,
    RegressionTargets,
    Targets,
)
from daskelm.maths.optimize import losses
from daskelm.passes.checks import RowCounts
from daskelm.passes.statistics import Statistics
from daskelm.passes.task_inference import TaskGuess, guess_task
from daskelm.pipeline.holdout import Holdout, follows_time
from daskelm.pipeline.inputs import Estimator
from daskelm.selection.folds import GROUPS_NEEDED
from daskelm.selection.search import Search

log = logging.getLogger("daskelm")

_TASKS = ("regression", "classification")
_SEARCHES: dict[str, dict[str, Any]] = {
    "elm": {"regression": ELMRegressorCV, "classification": ELMClassifierCV},
    "nnk": {"regression": NNKRegressorCV, "classification": NNKClassifierCV},
}
_CHOSEN = {"elm": {"n_hidden", "sigma", "alpha"}, "nnk": {"sigma", "alpha"}}
_FOR_SEARCH = {"n_hidden": "widths", "sigma": "sigmas", "alpha": "alphas", "select": "method"}
_FEW_ROWS, _ENOUGH_TO_HOLD_OUT = 1000, 5000


class _ForTheOtherTask(InputError):
    """It is no error until the task is known."""


def task_for(task: str | None, parameters: dict[str, Any]) -> str | None:
    """The task that is named, or that the loss implies."""
    loss = parameters.get("loss", "squared")
    if task or loss == "squared":
        return task
    return "classification" if loss in losses.FOR_CLASSES else "regression"


def dependence_of(dataset: Dataset, parameters: dict[str, Any]) -> str | None:
    """Return "time" or "group", if the user has said that the rows are not independent."""
    if follows_time(parameters):
        return "time"
    return None if dataset.groups is None else "group"


def request_for(
    target: Any,
    drop: Any,
    groups: Any,
    task: str | None,
    parameters: dict[str, Any],
    holding: Holdout | None,
) -> Request:
    """What to ask of a table, once the parameters are seen to be sound: it may be long to read."""
    if "epsilon" in parameters and parameters.get("loss") not in losses.WITH_EPSILON:
        raise InputError("epsilon= needs loss='huber' or loss='epsilon_insensitive'.")
    errors = []
    for name in [task] if task else _TASKS:
        try:
            _estimator(name, parameters)
            break
        except InputError as error:
            errors.append(error)
    else:
        raise min(errors, key=lambda error: isinstance(error, _ForTheOtherTask))
    return Request(
        target=target,
        task=task,
        drop=as_list(drop),
        missing=parameters.get("missing", "impute"),
        groups=groups,
        training_rows=holding.training_rows if holding else None,
    )


class Job:
    def __init__(self, dataset: Dataset, task: str | None) -> None:
        self.dataset, self.task = dataset, task or ""
        if task is None:
            self.task, reason = self._guess.task, self._guess.reason
            log.info("Task: %s, since the target %s. Change that with task=.", self.task, reason)

    def estimator(self, parameters: dict[str, Any]) -> Estimator:
        """If no method is named, one that suits the rows and the memory."""
        found = _estimator(self.task, parameters)
        # A search checks this itself, but a fit without one never sees `folds`.
        if parameters.get("folds") == "group" and self.dataset.groups is None:
            raise InputError(GROUPS_NEEDED)
        if not isinstance(found, BaseSearch) or parameters.keys() & {"select", "method", "cv"}:
            return found
        widest = 0 if isinstance(found.widths, str) else np.max(found.widths)
        ordered = self.dataset.groups is not None or found.folds != "auto"
        few = len(self.dataset.X) < max(_FEW_ROWS, widest / 2)
        options = found._model()._options
        few &= not ordered and found.prune is False and options.is_ridge
        costly = not options.is_ridge and len(self.dataset.X) >= _ENOUGH_TO_HOLD_OUT
        optional = _is_plain(type(found), _split(parameters)[1])
        methods = ["holdout"] if costly else ["kfold", "holdout"]
        if few:
            methods.insert(0, "loo")
        for method in methods:
            try:
                search = self.outline(found.set_params(method=method))
                if not search.schedule(search.grid, 1).is_memory_bound:
                    return found
            except MemoryLimitError:
                if method == "holdout" and not optional:
                    raise
        plain: Any = _estimator(self.task, parameters | {"select": "none"})
        rows = plain._rows(self.dataset.X, self.dataset.y, None, first=True)
        plain._plan(rows, plain._shape(rows), self.targets)
        warn(
            "There is no room for a search within the memory limit, so what is not pinned has its "
            "default value. Raise memory_limit=, or pin n_hidden=, sigma= and alpha=.",
            SelectionWarning,
        )
        return plain

    def outline(self, estimator: BaseSearch) -> Search:
        """The search as far as it can be known from the shapes and from y."""
        model, data = estimator._model(), self.dataset
        rows = model._rows(data.X, data.y, data.sample_weight, first=True, groups=data.groups)
        model._targets, n = self.targets, len(rows)
        return estimator._search(
            model, rows, Statistics(RowCounts(n), n, None, None, None), outline=True
        )

    def max_features(self, estimator: Any) -> int:
        """Return the most columns that the trained model's H can have."""
        if isinstance(estimator, BaseSearch):
            return self.outline(estimator).grid.shape.width
        if isinstance(estimator, GPClassifier):
            return len(self.dataset.X)
        data, draft = self.dataset, estimator._unfitted_copy()
        return draft._shape(draft._rows(data.X, data.y, data.sample_weight, first=True)).width

    @property
    def targets(self) -> Targets:
        """A stand-in with as many columns."""
        assert self.dataset.y is not None
        if self.task == "regression":
            return RegressionTargets(self.dataset.y.shape[1:])
        if self._guess.n_columns > 1:
            return MultilabelTargets(self._guess.n_columns, "bool")
        return ClassTargets(np.arange(max(self._guess.n_labels, 2)))

    @cached_property
    def _guess(self) -> TaskGuess:
        return guess_task(self.dataset.y)


def _split(parameters: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The family, and the parameters for its estimators. A kernel's units are its centres."""
    given = {name: value for name, value in parameters.items() if name != "select" or value}
    family = given.pop("family", "elm")
    if family not in (*_SEARCHES, "gp"):
        raise InputError(f"family must be 'elm', 'nnk' or 'gp'; got {family!r}.")
    has_no_search = family == "gp" or given.get("select") == "none"
    if has_no_search and given.get("folds") in ("time", "group"):
        del given["folds"]  # which the holdout follows, and the model remembers
    if family == "nnk" and "n_hidden" in given:
        given["n_centers"] = given.pop("n_hidden")
    return family, given


def _estimator(task: str, parameters: dict[str, Any]) -> Estimator:
    if task not in _TASKS:
        raise InputError(f"task must be 'regression' or 'classification'; got {task!r}.")
    family, given = _split(parameters)
    if family == "gp":
        return _process(task, given)
    search = _SEARCHES[family][task]()
    if unknown := [k for k in given if _FOR_SEARCH.get(k, k) not in search.get_params()]:
        name, searches = unknown[0], _SEARCHES[family].values()
        if any(name in other().get_params() for other in searches):
            raise _ForTheOtherTask(f"{name}= is not a parameter for {task}.")
        raise InputError(f"{name}= is not a parameter for family={family!r}.")
    values = {k: v for k, v in given.items() if k in _FOR_SEARCH and isinstance(v, Real)}
    check_parameters(values | {"direct_links": given.get("direct_links", False)})
    if given.get("select") == "none":
        del given["select"]
        for name, value in given.items():
            if not _is_plain(type(search), {name: value}):
                asked = f"{name}= has several values, which" if np.ndim(value) else f"{name}="
                raise InputError(f"{asked} needs a search, so it cannot go with select='none'.")
    elif not (values.keys() == _CHOSEN[family] and _is_plain(type(search), given)):
        search.set_params(**{_FOR_SEARCH.get(k, k): v for k, v in given.items()})._model()
        return search
    (model := search._kind(**given))._check()
    return model


def _process(task: str, given: dict[str, Any]) -> GPClassifier:
    if task != "classification":
        raise _ForTheOtherTask("family='gp' only classifies. For regression, use family='nnk'.")
    if unknown := [name for name in given if name not in GPClassifier().get_params()]:
        raise InputError(f"{unknown[0]}= is not a parameter for family='gp'.")
    (model := GPClassifier(**given))._check()
    return model


def _is_plain(search: type[BaseSearch], parameters: dict[str, Any]) -> bool:
    """Whether one of the search's models could take these parameters."""
    known = search._kind().get_params()
    return all(name in known and not np.ndim(value) for name, value in parameters.items())
