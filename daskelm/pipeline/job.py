"""Decides what a fit is to be: its task, and one model or a search."""

import logging
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from daskelm.data.dataset import Dataset
from daskelm.data.tables.names import as_list
from daskelm.data.tables.table import TableRequest
from daskelm.errors import InputError, MemoryLimitError, SelectionWarning, warn
from daskelm.estimators.elm import ELMClassifier, ELMRegressor
from daskelm.estimators.elm_cv import ELMClassifierCV, ELMRegressorCV
from daskelm.estimators.gp import GPClassifier
from daskelm.estimators.interface import Estimator, checked_options, outline_search, plan_estimator
from daskelm.estimators.nnk import NNKClassifier, NNKRegressor
from daskelm.estimators.nnk_cv import NNKClassifierCV, NNKRegressorCV
from daskelm.estimators.parameters import check_parameters
from daskelm.estimators.search import BaseSearch
from daskelm.maths.features.targets import (
    ClassTargets,
    MultilabelTargets,
    RegressionTargets,
    Targets,
)
from daskelm.maths.optimize.losses import LOSSES, loss_names
from daskelm.passes.task_inference import TaskGuess, guess_task
from daskelm.pipeline.holdout import Holdout, follows_time
from daskelm.selection.folds import GROUPS_NEEDED_MESSAGE

log = logging.getLogger("daskelm")

_TASKS = ("regression", "classification")
_SEARCHES: dict[str, dict[str, Any]] = {
    "elm": {"regression": ELMRegressorCV, "classification": ELMClassifierCV},
    "nnk": {"regression": NNKRegressorCV, "classification": NNKClassifierCV},
}
_MODELS: dict[type[BaseSearch], Any] = {
    ELMRegressorCV: ELMRegressor,
    ELMClassifierCV: ELMClassifier,
    NNKRegressorCV: NNKRegressor,
    NNKClassifierCV: NNKClassifier,
}
_CHOSEN = {"elm": {"n_hidden", "sigma", "alpha"}, "nnk": {"sigma", "alpha"}}
_FOR_SEARCH = {"n_hidden": "widths", "sigma": "sigmas", "alpha": "alphas", "select": "method"}
_FEW_ROWS, _ENOUGH_TO_HOLD_OUT = 1000, 5000


class _ForTheOtherTask(InputError):
    """It is no error until the task is known."""


def task_for(task: str | None, parameters: dict[str, Any]) -> str | None:
    """The task that is named, or that the loss implies."""
    loss = parameters.get("loss", "squared")
    if task or all(loss in loss_names(name) for name in _TASKS):
        return task
    return "classification" if loss in loss_names("classification") else "regression"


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
) -> TableRequest:
    """What to ask of a table, once the parameters are seen to be sound: it may be long to read."""
    with_epsilon = [name for name, loss in LOSSES.items() if loss.uses_epsilon]
    if "epsilon" in parameters and parameters.get("loss") not in with_epsilon:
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
    return TableRequest(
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
            raise InputError(GROUPS_NEEDED_MESSAGE)
        if not isinstance(found, BaseSearch) or parameters.keys() & {"select", "method", "cv"}:
            return found
        widest = 0 if isinstance(found.widths, str) else np.max(found.widths)
        ordered = self.dataset.groups is not None or found.folds != "auto"
        few = len(self.dataset.X) < max(_FEW_ROWS, widest / 2)
        options = checked_options(found)
        few &= not ordered and found.prune is False and options.is_ridge
        costly = not options.is_ridge and len(self.dataset.X) >= _ENOUGH_TO_HOLD_OUT
        optional = _is_plain(type(found), _split(parameters)[1])
        methods = ["holdout"] if costly else ["kfold", "holdout"]
        if few:
            methods.insert(0, "loo")
        for method in methods:
            try:
                search = outline_search(found.set_params(method=method), self.dataset, self.targets)
                if not search.schedule(search.grid, 1).is_memory_bound:
                    return found
            except MemoryLimitError:
                if method == "holdout" and not optional:
                    raise
        plain = _estimator(self.task, parameters | {"select": "none"})
        plan_estimator(plain, self.dataset, self.targets)  # raises if that does not fit either
        warn(
            "There is no room for a search within the memory limit, so what is not pinned has its "
            "default value. Raise memory_limit=, or pin n_hidden=, sigma= and alpha=.",
            SelectionWarning,
        )
        return plain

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
        checked_options(search.set_params(**{_FOR_SEARCH.get(k, k): v for k, v in given.items()}))
        return search
    model = _MODELS[type(search)](**given)
    checked_options(model)
    return model


def _process(task: str, given: dict[str, Any]) -> GPClassifier:
    if task != "classification":
        raise _ForTheOtherTask("family='gp' only classifies. For regression, use family='nnk'.")
    if unknown := [name for name in given if name not in GPClassifier().get_params()]:
        raise InputError(f"{unknown[0]}= is not a parameter for family='gp'.")
    model = GPClassifier(**given)
    checked_options(model)
    return model


def _is_plain(search: type[BaseSearch], parameters: dict[str, Any]) -> bool:
    """Whether one of the search's models could take these parameters."""
    known = _MODELS[search]().get_params()
    return all(name in known and not np.ndim(value) for name, value in parameters.items())
