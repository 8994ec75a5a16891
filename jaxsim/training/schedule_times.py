"""When each task of a step finishes, where `runner` gives only the last."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from jaxsim.engine.program import Costs
from jaxsim.engine.simulate import NO_STEP_LIMIT, simulate
from jaxsim.simulation.result import raise_if_failed
from jaxsim.training.runner import Packed, Tables

_simulate = jax.jit(simulate)


def step_finishes(packed: Packed, tables: Tables) -> Float[np.ndarray, "2 tasks"]:
    """Without the pauses of `periods`, and with them. The two are equal if nothing is left out."""
    slots: Any = np.asarray(packed.slot)
    delay: Any = tables.delay[slots]
    size = tables.size[slots]
    finishes: list[Any] = [np.zeros_like(delay)]
    for _ in range(int(packed.runs)):
        first, last = finishes[-1][np.asarray(packed.window)]
        gaps = np.append((last - first) * float(packed.repeats), 0.0)
        with jax.enable_x64(True):
            costs = Costs(delay + gaps[np.asarray(packed.gap)], size, tables.bandwidth)
            outcome = jax.device_get(_simulate(packed.graph, costs, np.int32(NO_STEP_LIMIT)))
        raise_if_failed(outcome.status)
        finishes.append(np.where(outcome.finish < np.inf, outcome.finish, 0))
    return np.array([finishes[1], finishes[-1]])
