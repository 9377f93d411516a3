"""The commands of the shell, as functions. They take paths where the estimators take arrays."""

from daskelm.pipeline.describing import info
from daskelm.pipeline.predicting import evaluate, predict
from daskelm.pipeline.training import plan, train

__all__ = ["evaluate", "info", "plan", "predict", "train"]
