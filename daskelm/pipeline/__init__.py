"""The commands of the shell, as functions. They take paths where the estimators take arrays."""

from daskelm.pipeline.description import info
from daskelm.pipeline.explaining import explain
from daskelm.pipeline.exporting import export
from daskelm.pipeline.planning import plan
from daskelm.pipeline.prediction import evaluate, predict
from daskelm.pipeline.training import train
from daskelm.pipeline.updating import update

__all__ = ["evaluate", "explain", "export", "info", "plan", "predict", "train", "update"]
