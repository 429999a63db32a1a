"""A released import path of `harness.acceleration`."""

from harness.acceleration.handle import Accelerated, accelerate
from harness.acceleration.replay.calls import CACHED_PREDICT, CALL, PREDICT, RECIPE_FIT, Fitted

__all__ = ["CACHED_PREDICT", "CALL", "PREDICT", "RECIPE_FIT", "Accelerated", "Fitted", "accelerate"]
