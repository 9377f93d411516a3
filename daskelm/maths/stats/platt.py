"""The log loss of scores that are no log odds, once Platt's method has made them so."""

import numpy as np

_MAX_STEPS = 50  # of Newton's method
_MAX_HALVINGS = 30  # of one step
_TOLERANCE = 1e-7  # of the loss


def calibrated_log_losses(scores: np.ndarray, truth: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return each row's log loss under the best softmax of a · (s - m) + b · m + c · log p.

    s are the scores, m and p are each column's mean score and its share of the rows, and a is not
    negative. Fitting them to n rows lowers those rows' mean loss by about 1 / n. One column stands
    for two outcomes, whose log odds are then linear in s. `truth` is boolean, with the shape of s.
    """
    share = weight / weight.sum()
    scores, truth = scores.T, truth.T  # sums over a few classes are quicker along the first axis
    if len(scores) == 1:
        scores, truth = np.r_[-scores, scores], np.r_[~truth, truth]
    # One more row is shared among the classes, so that separable rows have a finite solution.
    smoothed = (truth * len(share) + 1 / len(truth)) / (len(share) + 1)
    means = (scores @ share)[:, None]
    deviations = scores - means
    deviations /= np.sqrt(np.mean(deviations**2 @ share)) or 1
    log_shares = np.log(smoothed @ share)[:, None]
    terms = np.stack(np.broadcast_arrays(deviations, means, log_shares))
    factors, log_probabilities = _maximise_likelihood(terms, smoothed, share)
    if factors[0] < 0:  # as by leave-one-out, where leaving a row out lowers its own class's score
        log_probabilities = log_shares
    return -np.sum(truth * log_probabilities, axis=0)


def _maximise_likelihood(
    terms: np.ndarray, truth: np.ndarray, share: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the best factors of `terms`, by [term, class, row], and their sum's log softmax."""
    weighted_truth = truth * share

    def evaluate(factors: np.ndarray) -> tuple[float, np.ndarray]:
        logits = np.tensordot(factors, terms, 1)
        logits -= logits.max(axis=0)
        logits -= np.log(np.exp(logits).sum(axis=0))
        return float(-np.vdot(weighted_truth, logits)), logits

    factors = np.array([0.0, 0.0, 1.0])  # which give every row the classes' shares
    loss, log_probabilities = evaluate(factors)
    for _ in range(_MAX_STEPS):
        probabilities = np.exp(log_probabilities)
        centred = terms - np.einsum("tkr,kr->tr", terms, probabilities)[:, None]
        centred = centred.reshape(len(terms), -1)
        gradient = -centred @ weighted_truth.ravel()
        hessian = centred * (probabilities * share).ravel() @ centred.T
        step = -np.linalg.pinv(hessian, 1e-10, hermitian=True) @ gradient
        if -gradient @ step < _TOLERANCE * loss:
            break
        for _ in range(_MAX_HALVINGS):
            new_loss, new_logs = evaluate(factors + step)
            if new_loss < loss:
                factors, loss, log_probabilities = factors + step, new_loss, new_logs
                break
            step /= 2
    return factors, log_probabilities
