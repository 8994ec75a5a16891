"""The makespan against the bandwidth, of all links and of each class."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxsim.analysis.explanation import Explanation
from jaxsim.analysis.links import link_sets

_SECONDS = 20.0
_MOST_BANDWIDTHS = 30_000_000  # cases times links
_FINE, _COARSE = 2 ** np.linspace(-3, 3, 13), 2 ** np.linspace(-2, 2, 5)


class Sweep(NamedTuple):
    factors: Float[np.ndarray, " factors"]
    makespans: dict[str, Float[np.ndarray, " factors"]]  # by the links that are scaled


def bandwidth_sweep(why: Explanation) -> Sweep | None:
    """One batch, as fine as its time allows. None if even the coarsest would take too long."""
    study, network = why.study, why.study.network
    sets = link_sets(network, why.utilisation)
    in_time = max(_SECONDS / study.seconds, len(_COARSE) * why.gradient)
    cases = min(in_time, _MOST_BANDWIDTHS / network.links)
    for factors, curves in (_FINE, len(sets)), (_COARSE, len(sets)), (_COARSE, 1):
        if len(factors) * curves <= cases:
            bandwidths = np.tile(network.bandwidth, (curves, len(factors), 1))
            for each, links in zip(bandwidths, sets.values(), strict=False):
                each[:, links] *= factors[:, None]
            makespans = study.sweep(bandwidths.reshape(-1, network.links)).reshape(curves, -1)
            return Sweep(factors, dict(zip(sets, makespans, strict=False)))
    return None
