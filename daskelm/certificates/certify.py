"""Makes certificates. docs/trust.md derives each."""

import math
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import NamedTuple, Self

import numpy as np

from daskelm.certificates.certificate import Certificate
from daskelm.certificates.subject import Subject
from daskelm.engine.rows import Rows, Tile
from daskelm.errors import InputError
from daskelm.maths.features.targets import Classes, Numbers
from daskelm.maths.linear.qr import as_moments
from daskelm.maths.optimize.duality_gap import distance_to_optimum
from daskelm.maths.stats import bounds
from daskelm.maths.stats.risk import Risk, norms
from daskelm.passes.evaluate import Comparison, compare, known_rows
from daskelm.selection import criteria, stability
from daskelm.selection.fold_batches import Feed
from daskelm.selection.folds import Scheme
from daskelm.selection.grid import Little, Study
from daskelm.selection.validation import Validated, validate
from daskelm.solvers import iterative
from daskelm.storage.stored_names import stored_as

METHODS = ("holdout", "occam", "rademacher", "uniform_stability", "hypothesis_stability")

INDEPENDENT = "The rows are independent, and drawn from the same distribution as new ones."
_HELD_OUT = "The rows had no part in training or choosing the model."
_FIXED = "The seed, the grid and any clip were fixed before the rows were seen."
_BLIND = "The hidden features do not depend on these rows."
_SHRINKING = (
    "It assumes that training on all the rows is no less stable than on a block of them. That is "
    "plausible, but unproved, and fails for ridge near as many rows as units."
)
_GIVEN = "A scaler that was given to the model was fitted on other rows."
_LEVELS = "It holds only if the table's levels and fills were learned from other rows."
RELATED = "The rows come in groups or in time order, so they are not independent."
UNEQUAL_WEIGHTS = (
    "The rows have unequal weights, but each counts once here, so nothing is promised for rows "
    "that count by their weights."
)
LEVELS_CHOSEN_HERE = (
    "These rows helped to choose which of the table's levels have an input. Give holdout= the "
    "table itself, or import the store with like= and other rows."
)
FILLS_LEARNED_HERE = "The table's levels and fills were learned from these rows too."

_COMMON = 0.1  # a share of repeated rows that is worth a caution
_SAME_MODEL = 5e-3  # in root mean square of the scores, over the targets' spread


@stored_as("Observed", "rows errors risks trace constant", key_form="tuple")
class Observed(NamedTuple):
    """Sums over the rows, each of which counts once."""

    rows: int
    errors: float
    risks: np.ndarray
    trace: float
    constant: np.ndarray  # the errors of some constant answers

    def merge(self, other: Self) -> Self:
        return type(self)(*map(add, self, other))


@stored_as("Audit", "subject method delta clip compared")
@dataclass(frozen=True)
class Audit:
    subject: Subject
    method: str
    delta: float
    clip: np.ndarray
    compared: int = 1  # models, by the user on these rows

    @stored_as("observe")
    def observe(self, tile: Tile, scores: np.ndarray) -> Observed:
        """A label that the model does not know is an error."""
        predictor, risk = self.subject.predictor, self._risk
        known = known_rows(predictor, replace(tile, X=scores))
        Y, unknown = predictor.targets.encode(known.y, known.weight)[0], len(tile) - len(known)
        risks = risk.losses(known.X / (self._norm if risk.normalises else 1), Y).sum(axis=0)
        plain = risks if risk.slopes is None else replace(risk, slopes=None).losses(known.X, Y)
        if np.isnan(errors := plain.sum() + unknown):
            raise InputError("The model's scores are not all finite, so it cannot be certified.")
        trace = len(tile) + predictor.squares(tile.X) if self.method == "rademacher" else 0
        return Observed(
            len(tile), float(errors), risks + unknown, trace, self._constant(Y) + unknown
        )

    def row_errors(self, tile: Tile) -> np.ndarray:
        """Return the error of each usable row. The tile must be numbered."""
        predictor, errors = self.subject.predictor, np.ones(len(tile))
        known = known_rows(predictor, tile)
        Y = predictor.targets.encode(known.y, known.weight)[0]
        losses = self._risk.losses(predictor.raw_scores(known.X), Y)
        errors[np.isin(tile.numbers, known.numbers)] = losses[:, 0]
        return errors

    def _constant(self, Y: np.ndarray) -> np.ndarray:
        """Of each class, of no label, or of the prediction for an average row."""
        predictor = self.subject.predictor
        if isinstance(predictor.targets, Classes):
            return np.sum(Y < 0, axis=0)
        average = predictor.raw_scores(predictor.features.layer.scaler.fill[None])
        answer = average if isinstance(predictor.targets, Numbers) else -np.ones_like(average)
        return replace(self._risk, slopes=None).losses(answer, Y).sum(axis=0)

    def run(self, rows: Rows, little: Little) -> Certificate:
        subject = self.subject
        if self.method == "uniform_stability":
            layer, targets = subject.problem.layer, subject.problem.targets
            criteria.require_uniform_stability(subject.recipe, layer.is_bounded, targets)
        comparison = compare(subject.predictor, rows, observer=self.observe)
        if self.method == "hypothesis_stability":
            return self._by_hypothesis_stability(rows, comparison, little)
        if self.method == "uniform_stability":
            return self._by_uniform_stability(rows, comparison.observed)
        return self.finish(comparison)

    def finish(self, comparison: Comparison) -> Certificate:
        """For the methods that need only the one pass."""
        seen, subject = comparison.observed, self.subject
        n, error = seen.rows, seen.errors / seen.rows
        if self.method == "rademacher":
            risks = self._risk.by_radius(seen.risks / n, self._norm)
            trace = seen.trace / (len(subject.predictor.coef) + 1)
            bound = bounds.rademacher(risks, np.array(trace), n, self._risk.rivals, self._nats)
            return self._certificate(bound, seen, (_FIXED, _BLIND), subject.unmet("scaling"))
        if self.method == "occam":
            bound = bounds.kl_inverse(error, (self._bits * math.log(2) + self._nats) / n)
            return self._certificate(bound, seen, (_FIXED, _GIVEN))
        if isinstance(subject.predictor.targets, Classes):
            bound = bounds.clopper_pearson(round(seen.errors), n, self._nats)
        else:
            bound = bounds.kl_inverse(error, self._nats / n)
        mine, theirs = subject.sketch, comparison.tally.sketch
        if mine and theirs and mine.overlaps(theirs):
            return self._certificate(
                bound, seen, (), ("The model was trained on some of these rows.",)
            )
        share = mine.share_of(theirs) if mine and theirs else 0
        caution = (
            f"About {share:.0%} of these rows repeat the inputs of a training row, so it holds "
            "only if new rows will too."
        )
        return self._certificate(bound, seen, (_HELD_OUT,), (), (caution,) * (share > _COMMON))

    def study(self, rows: Rows, little: Little) -> Study:
        """Of this one model."""
        subject, problem = self.subject, self.subject.problem
        if len(set(subject.alpha.tolist())) > 1:
            raise InputError("Hypothesis stability needs one alpha for all the targets.")
        method = "loo" if subject.recipe.is_ridge else "kfold"
        folds = Scheme(method, 5, "random", little.seed).make(rows, little.n_usable, None)
        feed, shape = Feed(problem.targets, problem.missing, folds), problem.layer.shape
        return Study(
            shape, [shape.n_hidden], subject.alpha[:1], feed, [self._risk], subject.recipe, little
        )

    def _by_hypothesis_stability(
        self, rows: Rows, comparison: Comparison, little: Little
    ) -> Certificate:
        subject, seen = self.subject, comparison.observed
        study = self.study(rows, replace(little, n_usable=seen.rows))
        layers = [subject.problem.layer]
        found, unmet = next(validate(rows, study, layers)), subject.unmet(*subject.learned)
        if subject.recipe.is_ridge:
            self._require_same_model(found)
        else:
            unmet += ("Only ridge has an exact leave-one-out error, so that of 5 folds stands in.",)
        if getattr(subject.problem.targets, "class_weight", None) is not None:
            unmet += ("The leave-one-out error counts the class weights.",)
        if found.gathered.tally.dropped:
            unmet += (
                "The rows with missing values were dropped, so their errors are not counted.",
            )
        n, error = found.gathered.tally.rows, float(np.nan_to_num(-found.scores.mean(), nan=1))
        study = replace(study, little=replace(little, n_usable=n))
        changes = stability.changes(rows, study, layers, stability.blocks_for(rows, study, 1))
        beta = bounds.kl_inverse(changes.mean(), (self._nats + math.log(2)) / len(changes))
        bound = bounds.hypothesis_stability(error, beta, n, self._nats)
        certificate = self._certificate(bound, seen, (_FIXED, _BLIND), unmet, (_SHRINKING,))
        return replace(certificate, empirical_error=error, rows=n)

    def _require_same_model(self, found: Validated) -> None:
        """The theorem is of the fit to these rows, each of weight 1, at this alpha."""
        predictor, path, sums = self.subject.predictor, found.paths[0], found.gathered.sums
        width = len(predictor.coef)
        coef = np.empty_like(predictor.coef)
        coef[slice(None) if path.order is None else path.order] = path.coefs[0][:, 0]
        moved, moments = coef - predictor.coef, as_moments(sums)
        offset = sums.mean[:width] @ moved + path.intercepts[0, 0] - predictor.intercept
        squares = np.sum(moved * (moments.scatter[:width, :width] @ moved), axis=0)
        spread = sums.squares[width:][self._risk.columns] + 1e-12 * sums.weight
        if np.any(squares + sums.weight * offset**2 > _SAME_MODEL**2 * spread):
            raise InputError(
                "Hypothesis stability needs the very rows and parameters that the model was "
                "trained with, and no sample weights. A fit to these rows gives another model."
            )

    def _by_uniform_stability(self, rows: Rows, seen: Observed) -> Certificate:
        """The theorem is of the exact optimum, with the intercept penalised.

        The model pays for its distance from that twice: on these rows, and on new ones.
        """
        subject, n, risk = self.subject, seen.rows, self._risk
        size = len(subject.predictor.coef) + 1
        beta = criteria.uniform_beta(subject.recipe, risk, subject.alpha.min(), size, n)
        steepness = math.sqrt(2) if risk.rivals > 1 else 1 / risk.clip.min()
        shift = steepness * math.sqrt(size) * self._distance(rows)
        bound = bounds.uniform_stability(seen.risks[0] / n, beta, n, self._nats) + 2 * shift
        conditions: tuple[str, ...] = (_FIXED, _BLIND)
        if not subject.recipe.penalize_intercept:
            conditions += (
                f"The theorem needs penalize_intercept=True. The bound adds {2 * shift:.3g} for "
                "the distance to such a model.",
            )
        return self._certificate(bound, seen, conditions, subject.unmet(*subject.learned))

    def _distance(self, rows: Rows) -> float:
        """From the optimum on these rows, at most."""
        subject, problem, predictor = self.subject, self.subject.problem, self.subject.predictor
        if not subject.alpha.all():
            return math.inf
        recipe, shape = replace(subject.recipe, solver="lbfgs"), problem.layer.shape
        goals = recipe.goals(problem.targets, np.arange(shape.width))
        sweep = iterative.plan_passes(
            rows, iterative.load_of(shape, problem.targets, recipe, "float64"), recipe
        )
        scale = recipe.is_kinked * self.clip.min()
        ask = partial(distance_to_optimum, scale=scale, n_rows=len(rows), blocks=sweep.load.blocks)
        coefs = np.hsplit(np.vstack([predictor.coef, predictor.intercept]), len(goals))
        askers = map(ask, goals, coefs, np.resize(subject.alpha, len(goals)).tolist())
        return float(np.linalg.norm(sweep.run(rows, problem, askers)))

    def _certificate(
        self,
        bound: float,
        seen: Observed,
        assumed: tuple[str, ...],
        unmet: tuple[str, ...] = (),
        cautions: tuple[str, ...] = (),
    ) -> Certificate:
        subject = self.subject
        unmet += (RELATED,) * subject.related
        cautions += (_LEVELS,) * (subject.has_levels and _BLIND in assumed)
        return Certificate(
            method=self.method,
            bound=min(float(bound), 1.0),
            empirical_error=seen.errors / seen.rows,
            delta=self.delta,
            rows=seen.rows,
            candidates=self.compared * (1 if self.method == "holdout" else subject.candidates),
            error=self._risk.description,
            conditions=(INDEPENDENT, *assumed, *cautions, *(f"Not met: {text}" for text in unmet)),
            unmet=unmet,
            cautions=cautions,
            trivial=float(seen.constant.min() / seen.rows),
        )

    @property
    def _risk(self) -> Risk:
        return Risk.for_method(self.method, self.subject.predictor.targets, self.clip)

    @property
    def _norm(self) -> np.ndarray:
        return norms(self.subject.predictor.coef, self.subject.predictor.intercept)

    @property
    def _nats(self) -> float:
        """A search that never saw these rows costs nothing."""
        return math.log(self.compared / self.delta) + self.subject.nats * (self.method != "holdout")

    @property
    def _bits(self) -> int:
        """The coefficients as prediction uses them: all, or a mask and those that are not 0."""
        predictor = self.subject.predictor
        coef, each = predictor.coef, 8 * np.dtype(predictor.features.precision).itemsize
        written = min(each * coef.size, coef.size + each * int(np.count_nonzero(coef)))
        return 2 + written + 64 * len(predictor.intercept) + self.subject.learned_bits
