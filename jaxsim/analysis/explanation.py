"""Why a run or a step takes as long as it does."""

import dataclasses

import numpy as np
from jaxtyping import Float

from jaxsim.analysis.critical_path import CriticalPath
from jaxsim.analysis.links import ClassLoad, LinkLoad, busiest_links, class_loads
from jaxsim.analysis.run_study import RunStudy
from jaxsim.analysis.step_study import StepStudy
from jaxsim.analysis.study import Study
from jaxsim.analysis.upgrades import QUICK_SECONDS, Upgrade, find_upgrades
from jaxsim.errors import JaxsimError
from jaxsim.simulation.simulation import Simulation
from jaxsim.training.prediction import Prediction


@dataclasses.dataclass(frozen=True, eq=False)
class Explanation:
    """Made by `explain`. Utilisation is a link's bytes over what it could carry in the makespan."""

    makespan: float
    critical_path: CriticalPath
    utilisation: Float[np.ndarray, " links"] = dataclasses.field(repr=False)
    link_classes: dict[str, ClassLoad]
    busiest_links: list[LinkLoad]
    upgrades: list[Upgrade]  # the best first
    upgrades_skipped: int  # those that a quick explanation had no time to try
    gradient: bool  # whether it was made with the gradient, and so with no limit on time
    study: Study = dataclasses.field(repr=False)


def explain_study(study: Study, gradient: bool, budget: float = QUICK_SECONDS) -> Explanation:
    network, carried, path = study.network, study.traffic.link_bytes, study.critical_path()
    utilisation = carried / network.bandwidth / (study.times.finish.max() or 1)
    return Explanation(
        study.makespan,
        path,
        utilisation,
        class_loads(network, carried, utilisation),
        busiest_links(network, carried, utilisation),
        *find_upgrades(study, path, utilisation, gradient, budget),
        gradient,
        study,
    )


def explain(subject: Simulation | Prediction, *, gradient: bool = True) -> Explanation:
    """The critical path, the links' utilisation, and what 10% more bandwidth would save.

    `subject` comes from `prepare` or `predict`. With `gradient=False` no gradient is compiled: the
    critical path proposes the upgrades, and about a second is spent on trying them. A prediction
    with imperfections is explained without them.
    """
    if isinstance(subject, Simulation):
        return explain_study(RunStudy.of(subject), gradient)
    if isinstance(subject, Prediction):
        return explain_study(StepStudy(subject), gradient)
    raise JaxsimError(
        f"a {type(subject).__name__} cannot be explained.",
        "give what `prepare` or `predict` returns.",
    )
