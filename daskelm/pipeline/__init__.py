"""The commands of the shell, as functions. They take paths where the estimators take arrays."""

from daskelm.pipeline.description import info
from daskelm.pipeline.planning import plan
from daskelm.pipeline.prediction import evaluate, predict
from daskelm.pipeline.training import train

__all__ = ["evaluate", "info", "plan", "predict", "train"]
