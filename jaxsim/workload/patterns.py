"""The table of a workload's patterns, from phases whose members are hosts."""

from collections.abc import Sequence

import numpy as np

from jaxsim.arrays import offsets
from jaxsim.network.collectives import Phase
from jaxsim.workload.graph import Patterns


def patterns_of(phases: Sequence[Phase]) -> Patterns:
    none = np.zeros(0, np.int64)
    return Patterns(
        offsets(np.array([len(phase.src) for phase in phases])),
        np.array([phase.steps for phase in phases] or none),
        np.concatenate([none, *(phase.src for phase in phases)]),
        np.concatenate([none, *(phase.dst for phase in phases)]),
        np.concatenate([np.zeros(0), *(phase.share for phase in phases)]),
        np.array([phase.sent for phase in phases]),
    )
