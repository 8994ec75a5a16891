"""Which of the feasible layouts to simulate, in which order, and when to stop."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float, Int

from jaxsim.arrays import classes

Progress = Callable[[int, int], None]
Times = Callable[[Sequence[int]], Sequence[float]]
ROUNDING = 1e-9  # by which a tight bound may exceed the simulated time


@dataclasses.dataclass
class Ranking:
    """It holds the best so far at every moment, so an interruption loses one batch at most."""

    times: Times  # of candidates
    top: int
    batch: int  # layouts simulated between two looks at the bound
    exhaustive: bool = False
    progress: Progress | None = None
    best: list[tuple[float, int]] = dataclasses.field(default_factory=list)
    simulated: int = 0

    @property
    def _bar(self) -> float:
        """The time that a layout must be able to beat."""
        full = len(self.best) == self.top and not self.exhaustive
        return self.best[-1][0] * (1 + ROUNDING) if full else np.inf

    def _simulate(self, candidates: np.ndarray) -> Sequence[float]:
        times = self.times(candidates.tolist())
        self.best = sorted([*self.best, *zip(times, candidates.tolist(), strict=True)])[: self.top]
        self.simulated += len(candidates)
        return times

    def _report(self, still_open: int, total: int) -> None:
        if self.progress:
            self.progress(total - still_open, total)

    def by_bound(self, candidates: Int[np.ndarray, " n"], bound: Float[np.ndarray, " n"]) -> None:
        """Exact: in the order of a lower bound, until that passes the bar."""
        order = np.argsort(bound, kind="stable")
        queue, bound, done, end = candidates[order], bound[order], 0, len(order)
        while done < end:
            done += len(self._simulate(queue[done : min(done + self.batch, end)]))
            end = max(done, int(np.searchsorted(bound, self._bar, "right")))
            self._report(end - done, len(queue))

    def by_estimate(
        self,
        candidates: Int[np.ndarray, " n"],
        bound: Float[np.ndarray, " n"],
        family: Int[np.ndarray, " n"],
    ) -> None:
        """For times that lie far above the bound, by a ratio that is alike within a family.

        A layout is expected to have the least ratio seen in its family. A family not yet seen is
        granted half the least excess of any, and sends one member at a time.
        """
        ratio, waiting = np.full(family.max() + 1, np.inf), np.ones(len(bound), bool)
        while True:
            seen, least = ratio < np.inf, ratio.min()
            hoped = min(least, (1 + least) / 2) if seen.any() else 1.0
            estimate = bound * np.where(seen, ratio, hoped)[family]
            queue = np.flatnonzero(waiting & (estimate <= self._bar))
            self._report(len(queue), len(bound))
            if not len(queue):
                return
            queue = queue[np.argsort(estimate[queue], kind="stable")]
            wanted = seen[family[queue]]
            wanted[classes(family[queue])[0]] = True
            batch = queue[wanted][: self.batch]
            np.minimum.at(ratio, family[batch], self._simulate(candidates[batch]) / bound[batch])
            waiting[batch] = False
