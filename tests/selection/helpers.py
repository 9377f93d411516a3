import numpy as np
import pytest

from daskelm.engine.rows import Batch
from daskelm.estimators.inputs import with_groups
from daskelm.selection.folds import FoldScheme
from daskelm.selection.methods import METHODS

ignore_edges = pytest.mark.filterwarnings("ignore:The best .* edge")


def splits_of(search, X, y, weight=None, groups=None):
    """Return the training and test rows of each split, as the search assigns them."""
    model = search._make_model()
    rows = model._training_rows(X, y, weight)
    statistics = model._compute_statistics(rows, classes=model._classifies, columns=False)
    scheme = FoldScheme(search.cv, search.folds, model.random_state or 0)
    rows = with_groups(rows, groups)
    folds = METHODS[search.method].split(
        rows, scheme, statistics.row_counts.rows, statistics.labels
    )
    arrays = {name: source.array for name, source in rows.sources.items()}
    (batch,) = folds.assign([Batch(0, len(X), **arrays)])
    return [
        tuple(np.repeat(np.arange(len(X)), times[batch.groups]) for times in pair)
        for pair in zip(folds.train, folds.test, strict=True)
    ]
