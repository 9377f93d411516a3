"""The ways to choose among candidates. Each is one object, and `base.py` says what it must do."""

from daskelm.selection.methods.base import SelectionMethod
from daskelm.selection.methods.resampling import Bootstrap, Holdout, KFold, LeaveOneOut
from daskelm.selection.methods.subsampling import BagOfLittleBootstraps
from daskelm.selection.methods.theory import (
    HypothesisStability,
    HypothesisStabilityBound,
    RademacherBound,
    UniformStabilityBound,
)

# By the name that `method=` takes.
METHODS: dict[str, SelectionMethod] = {
    method.name: method
    for method in (
        KFold(),
        Holdout(),
        Bootstrap(),
        LeaveOneOut(),
        BagOfLittleBootstraps(),
        HypothesisStability(),
        HypothesisStabilityBound(),
        RademacherBound(),
        UniformStabilityBound(),
    )
}
