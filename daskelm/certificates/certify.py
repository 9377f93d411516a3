"""Makes certificates. docs/trust.md derives each."""

import math
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import NamedTuple, Self

import numpy as np

from daskelm.certificates.certificate import Certificate
from daskelm.certificates.subject import CertifiedModel
from daskelm.engine.rows import Batch, Rows
from daskelm.errors import InputError
from daskelm.maths.features.targets import ClassTargets, RegressionTargets
from daskelm.maths.linear.qr import as_moments
from daskelm.maths.optimize.duality_gap import distance_to_optimum
from daskelm.maths.stats import bounds
from daskelm.maths.stats.risk import Risk, norms
from daskelm.passes.evaluate import Evaluation, evaluate_predictor, rows_with_known_labels
from daskelm.selection import stability
from daskelm.selection.fold_batches import FoldBatcher
from daskelm.selection.folds import FoldScheme
from daskelm.selection.grid import CandidateGrid, SubsampleOptions
from daskelm.selection.methods.resampling import closest_to_leave_one_out
from daskelm.selection.uniform_stability import require_uniform_stability, uniform_beta
from daskelm.selection.validation import ValidationResult, validate
from daskelm.solvers import iterative
from daskelm.storage.stored_names import stored_as

# The methods, each with the slopes of the ramp loss that it bounds, or None for plain mistakes.
_RAMP_SLOPES = {
    "holdout": None,
    "occam": None,
    "rademacher": bounds.RADII,
    "uniform_stability": bounds.UNIT_SLOPE,
    "hypothesis_stability": None,
}
METHODS = tuple(_RAMP_SLOPES)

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
class ErrorSums(NamedTuple):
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
class Certifier:
    subject: CertifiedModel
    method: str
    delta: float
    clip: np.ndarray
    compared: int = 1  # models, by the user on these rows

    @stored_as("observe")
    def observe(self, batch: Batch, scores: np.ndarray) -> ErrorSums:
        """A label that the model does not know is an error."""
        predictor, risk = self.subject.predictor, self._risk
        known = rows_with_known_labels(predictor, replace(batch, X=scores))
        Y, unknown = predictor.targets.encode(known.y, known.weight)[0], len(batch) - len(known)
        risks = risk.losses(known.X / (self._norm if risk.normalises else 1), Y).sum(axis=0)
        plain = risks if risk.slopes is None else replace(risk, slopes=None).losses(known.X, Y)
        if np.isnan(errors := plain.sum() + unknown):
            raise InputError("The model's scores are not all finite, so it cannot be certified.")
        trace = len(batch) + predictor.squares(batch.X) if self.method == "rademacher" else 0
        return ErrorSums(
            len(batch), float(errors), risks + unknown, trace, self._constant(Y) + unknown
        )

    def row_errors(self, batch: Batch) -> np.ndarray:
        """Return the error of each usable row. The tile must be numbered."""
        predictor, errors = self.subject.predictor, np.ones(len(batch))
        known = rows_with_known_labels(predictor, batch)
        Y = predictor.targets.encode(known.y, known.weight)[0]
        losses = self._risk.losses(predictor.unchecked_scores(known.X), Y)
        errors[np.isin(batch.row_numbers, known.row_numbers)] = losses[:, 0]
        return errors

    def _constant(self, Y: np.ndarray) -> np.ndarray:
        """Of each class, of no label, or of the prediction for an average row."""
        predictor = self.subject.predictor
        if isinstance(predictor.targets, ClassTargets):
            return np.sum(Y < 0, axis=0)
        average = predictor.unchecked_scores(predictor.features.layer.scaler.fill[None])
        answer = (
            average if isinstance(predictor.targets, RegressionTargets) else -np.ones_like(average)
        )
        return replace(self._risk, slopes=None).losses(answer, Y).sum(axis=0)

    def run(self, rows: Rows, subsampling: SubsampleOptions) -> Certificate:
        subject = self.subject
        if self.method == "uniform_stability":
            problem = subject.problem
            require_uniform_stability(subject.options, problem.layer.is_bounded, problem.targets)
        evaluation = evaluate_predictor(subject.predictor, rows, observer=self.observe)
        if self.method == "hypothesis_stability":
            return self._by_hypothesis_stability(rows, evaluation, subsampling)
        if self.method == "uniform_stability":
            return self._by_uniform_stability(rows, evaluation.observed)
        return self.finish(evaluation)

    def finish(self, evaluation: Evaluation) -> Certificate:
        """For the methods that need only the one pass."""
        seen, subject = evaluation.observed, self.subject
        n, error = seen.rows, seen.errors / seen.rows
        if self.method == "rademacher":
            risks = self._risk.risks_by_radius(seen.risks / n, self._norm)
            trace = seen.trace / (len(subject.predictor.coef) + 1)
            bound = bounds.rademacher(risks, np.array(trace), n, self._risk.n_competing, self._nats)
            return self._certificate(bound, seen, (_FIXED, _BLIND), subject.unmet("scaling"))
        if self.method == "occam":
            bound = bounds.kl_inverse(error, (self._bits * math.log(2) + self._nats) / n)
            return self._certificate(bound, seen, (_FIXED, _GIVEN))
        if isinstance(subject.predictor.targets, ClassTargets):
            bound = bounds.clopper_pearson(round(seen.errors), n, self._nats)
        else:
            bound = bounds.kl_inverse(error, self._nats / n)
        mine, theirs = subject.sketch, evaluation.row_counts.sketch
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

    def grid(self, rows: Rows, subsampling: SubsampleOptions) -> CandidateGrid:
        """Of this one model."""
        subject, problem = self.subject, self.subject.problem
        if len(set(subject.alpha.tolist())) > 1:
            raise InputError("Hypothesis stability needs one alpha for all the targets.")
        scheme = FoldScheme(cv=5, folds="random", seed=subsampling.seed)
        method = closest_to_leave_one_out(subject.options)
        folds = method.split(rows, scheme, subsampling.n_usable, None)
        batcher, shape = FoldBatcher(problem.targets, problem.missing, folds), problem.layer.shape
        return CandidateGrid(
            shape,
            [shape.n_hidden],
            subject.alpha[:1],
            batcher,
            [self._risk],
            subject.options,
            subsampling,
        )

    def _by_hypothesis_stability(
        self, rows: Rows, evaluation: Evaluation, subsampling: SubsampleOptions
    ) -> Certificate:
        subject, seen = self.subject, evaluation.observed
        grid = self.grid(rows, replace(subsampling, n_usable=seen.rows))
        layers = [subject.problem.layer]
        found, unmet = next(validate(rows, grid, layers)), subject.unmet(*subject.learned)
        if subject.options.is_ridge:
            self._require_same_model(found)
        else:
            unmet += ("Only ridge has an exact leave-one-out error, so that of 5 folds stands in.",)
        if getattr(subject.problem.targets, "class_weight", None) is not None:
            unmet += ("The leave-one-out error counts the class weights.",)
        if found.summed.row_counts.dropped:
            unmet += (
                "The rows with missing values were dropped, so their errors are not counted.",
            )
        n, error = found.summed.row_counts.rows, float(np.nan_to_num(-found.scores.mean(), nan=1))
        grid = replace(grid, subsampling=replace(subsampling, n_usable=n))
        changes = stability.changes(rows, grid, layers, stability.subsamples_for(rows, grid, 1))
        beta = bounds.kl_inverse(changes.mean(), (self._nats + math.log(2)) / len(changes))
        bound = bounds.hypothesis_stability(error, beta, n, self._nats)
        certificate = self._certificate(bound, seen, (_FIXED, _BLIND), unmet, (_SHRINKING,))
        return replace(certificate, empirical_error=error, rows=n)

    def _require_same_model(self, found: ValidationResult) -> None:
        """The theorem is of the fit to these rows, each of weight 1, at this alpha."""
        predictor, path, sums = self.subject.predictor, found.paths[0], found.summed.sums
        width = len(predictor.coef)
        coef = np.empty_like(predictor.coef)
        coef[slice(None) if path.order is None else path.order] = path.coefs[0][:, 0]
        moved, moments = coef - predictor.coef, as_moments(sums)
        offset = sums.mean[:width] @ moved + path.intercepts[0, 0] - predictor.intercept
        squares = np.sum(moved * (moments.scatter[:width, :width] @ moved), axis=0)
        total_squares = sums.squares[width:][self._risk.columns] + 1e-12 * sums.weight
        if np.any(squares + sums.weight * offset**2 > _SAME_MODEL**2 * total_squares):
            raise InputError(
                "Hypothesis stability needs the very rows and parameters that the model was "
                "trained with, and no sample weights. A fit to these rows gives another model."
            )

    def _by_uniform_stability(self, rows: Rows, seen: ErrorSums) -> Certificate:
        """The theorem is of the exact optimum, with the intercept penalised.

        The model pays for its distance from that twice: on these rows, and on new ones.
        """
        subject, n, risk = self.subject, seen.rows, self._risk
        size = len(subject.predictor.coef) + 1
        beta = uniform_beta(subject.options, risk, subject.alpha.min(), size, n)
        steepness = math.sqrt(2) if risk.n_competing > 1 else 1 / risk.clip.min()
        shift = steepness * math.sqrt(size) * self._distance(rows)
        bound = bounds.uniform_stability(seen.risks[0] / n, beta, n, self._nats) + 2 * shift
        conditions: tuple[str, ...] = (_FIXED, _BLIND)
        if not subject.options.penalize_intercept:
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
        options, shape = replace(subject.options, solver="lbfgs"), problem.layer.shape
        objectives = options.objectives(problem.targets, np.arange(shape.width))
        gradient_passes = iterative.plan_passes(
            rows, iterative.solver_group(shape, problem.targets, options, "float64"), options
        )
        scale = options.is_nonsmooth * self.clip.min()
        ask = partial(
            distance_to_optimum, scale=scale, n_rows=len(rows), blocks=gradient_passes.group.blocks
        )
        coefs = np.hsplit(np.vstack([predictor.coef, predictor.intercept]), len(objectives))
        solvers = map(ask, objectives, coefs, np.resize(subject.alpha, len(objectives)).tolist())
        return float(np.linalg.norm(gradient_passes.run(rows, problem, solvers)))

    def _certificate(
        self,
        bound: float,
        seen: ErrorSums,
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
        return Risk.of(self.subject.predictor.targets, self.clip, _RAMP_SLOPES[self.method])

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
