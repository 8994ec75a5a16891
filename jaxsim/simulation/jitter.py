"""Seeded noise on sizes and compute times."""

import numpy as np
from jaxtyping import Float, Int
from scipy.special import ndtri

from jaxsim.arrays import mix
from jaxsim.errors import JaxsimError
from jaxsim.units import amount, count

DEFAULT_SAMPLES = 31
MAX_JITTER = 1.0
MAX_SAMPLES = 100_000
MAX_SEED = 2**63 - 1


def check_seed(seed: int) -> int:
    return count(seed, "the seed", 0, MAX_SEED)


def check_samples(samples: int) -> int:
    return count(samples, "samples", 1, MAX_SAMPLES)


def check_jitter(jitter: float) -> float:
    if amount(jitter, "jitter") > MAX_JITTER:
        raise JaxsimError(
            f"jitter is {jitter:g}, above {MAX_JITTER:g}.", "give a fraction: 0.01 is 1%."
        )
    return float(jitter)


def noise(
    ids: Int[np.ndarray, " tasks"], jitter: float, seed: int, samples: Int[np.ndarray, " samples"]
) -> Float[np.ndarray, "2 samples tasks"]:
    """Factors of mean 1 for the sizes, then for the delays.

    Each depends on the seed, the sample and the task's id alone, so neither the order of the tasks
    nor the number of samples changes it.
    """
    bits = mix(check_seed(seed), np.arange(2)[:, None, None], samples[:, None], ids)
    uniform = ((bits >> np.uint64(12)) + 0.5) / 2.0**52
    return np.exp(check_jitter(jitter) * ndtri(uniform) - jitter**2 / 2)
