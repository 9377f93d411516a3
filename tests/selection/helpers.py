import numpy as np
import pytest

from daskelm.engine.rows import Batch
from daskelm.estimators.inputs import with_groups
from daskelm.selection.folds import FoldScheme

ignore_edges = pytest.mark.filterwarnings("ignore:The best .* edge")


def splits_of(search, X, y, weight=None, groups=None):
    """The training and test rows of each split, as the search deals them."""
    model = search._model()
    rows = model._rows(X, y, weight, first=True)
    found = model._survey(rows, classes=model._classifies)
    scheme = FoldScheme(search.method, search.cv, search.folds, model.random_state or 0)
    rows = with_groups(rows, groups)
    folds = scheme.make(rows, found.row_counts.rows, found.labels)
    arrays = {name: source.array for name, source in rows.sources.items()}
    (batch,) = folds.assign([Batch(0, len(X), **arrays)])
    return [
        tuple(np.repeat(np.arange(len(X)), times[batch.groups]) for times in pair)
        for pair in zip(folds.train, folds.test, strict=True)
    ]
