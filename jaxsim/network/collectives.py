"""Collectives as traffic: who sends what share to whom, in how many steps.

Members are positions in a group, and each lies in an NVLink domain. Amounts are fractions of the
whole buffer.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxsim.arrays import classes, mix, offsets
from jaxsim.errors import JaxsimError, one_of

COLLECTIVES = (
    "all_reduce",
    "reduce_scatter",
    "all_gather",
    "all_to_all",
    "broadcast",
    "send_receive",
)
ALGORITHMS = ("ring", "direct", "tree", "hierarchical", "in-switch")
MAX_EDGES = 4_000_000
MAX_PAIRS = 20_000_000  # over all the groups that run in step
SUPPORTED = {
    "ring": COLLECTIVES,
    "direct": COLLECTIVES[:-1],
    "tree": ("all_reduce", "broadcast"),
    "hierarchical": ("all_reduce", "reduce_scatter", "all_gather"),
    "in-switch": ("all_reduce",),
}


class Phase(NamedTuple):
    """One task of a collective. It may have no edges, and is then no task at all."""

    sent: float  # the task's size: what the busiest member sends
    steps: int  # latencies that it waits out
    src: Int[np.ndarray, " edges"]
    dst: Int[np.ndarray, " edges"]
    share: Float[np.ndarray, " edges"]  # an edge's bytes over the task's size


def _phase(steps: int, src: np.ndarray, dst: np.ndarray, amount: np.ndarray | float) -> Phase:
    real = (src != dst) & (np.asarray(amount) > 0)
    amounts = np.broadcast_to(amount, src.shape)[real]
    sent = float(np.bincount(src[real], amounts).max(initial=0))
    return Phase(sent, steps, src[real], dst[real], amounts / (sent or 1))


class _Group:
    """The members, by domain."""

    def __init__(self, domain: Int[np.ndarray, " members"]) -> None:
        self.members, self._sorted = np.arange(len(domain)), np.argsort(domain, kind="stable")
        _, self.domain, self._sizes = np.unique(domain, return_inverse=True, return_counts=True)
        self._first = offsets(self._sizes)
        self.place = np.argsort(self._sorted) - self._first[self.domain]
        self.local = self._sizes[self.domain]  # members in each one's domain
        self.domains, self.widest = len(self._sizes), int(self._sizes.max())

    def at(self, domain: np.ndarray, place: np.ndarray) -> np.ndarray:
        domain = domain % self.domains
        return self._sorted[self._first[domain] + place % self._sizes[domain]]

    def inside(self) -> Phase:
        """A reduce-scatter or an all-gather round each domain."""
        neighbour = self.at(self.domain, self.place + 1)
        return _phase(self.widest - 1, self.members, neighbour, 1 - 1 / self.local)

    def across(self, passes: int) -> Phase:
        """Rings from domain to domain, one per rail, each with its part of the buffer."""
        amount = passes * (1 - 1 / self.domains) / self.local
        onward = self.at(self.domain + 1, self.place)
        return _phase(passes * (self.domains - 1), self.members, onward, amount)

    def rings(self, steps: int, sent: float) -> Phase:
        """As NCCL lays them: one ring per rail, each leaving a domain by another member's NIC."""
        leaving = (self.domains > 1) / self.local
        dst = np.r_[self.at(self.domain, self.place + 1), self.at(self.domain + 1, self.place)]
        return _phase(steps, np.tile(self.members, 2), dst, sent * np.r_[1 - leaving, leaving])

    def trees(self) -> Phase:
        """Up and down two binary trees of domains. The inner nodes of one are leaves of the other."""
        last, src, dst = self.domains - 1, [], []
        for position, flip in (self.domain, False), (last - self.domain, True):
            parent = np.maximum(position - 1, 0) // 2
            above = self.at(last - parent if flip else parent, self.place)
            src += [self.members, above]
            dst += [above, self.members]
        depth = self.domains.bit_length() - 1
        return _phase(
            2 * depth, np.concatenate(src), np.concatenate(dst), np.tile(0.5 / self.local, 4)
        )


def _direct(kind: str, members: int, passes: int) -> Phase:
    senders = 1 if kind == "broadcast" else members
    if senders * members > MAX_EDGES:
        raise JaxsimError(
            f"a direct {kind} of {members:,} members has more than {MAX_EDGES:,} edges, the limit.",
            "use a smaller group.",
        )
    return _phase(passes, *np.divmod(np.arange(senders * members), members), passes / senders)


def phases(
    kind: str, domain: Int[np.ndarray, " members"], algorithm: str | None = None
) -> list[Phase]:
    """The phases of a collective, in order; always as many for one kind and algorithm.

    Member 0 is the root.
    """
    kind = one_of(kind, COLLECTIVES, "collective")
    default = "direct" if kind == "all_to_all" else "ring"
    algorithm = one_of(algorithm or default, ALGORITHMS, "algorithm")
    if kind not in SUPPORTED[algorithm]:
        fix = f"use one of {', '.join(name for name in ALGORITHMS if kind in SUPPORTED[name])}."
        raise JaxsimError(f"there is no {algorithm} algorithm for {kind}.", fix)
    group, count, passes = _Group(domain), len(domain), 1 + (kind == "all_reduce")
    member = group.members
    if algorithm == "direct":
        return [_direct(kind, count, passes)]
    if kind == "broadcast":
        if algorithm == "tree":
            return [_phase(count.bit_length() - 1, (member[1:] - 1) // 2, member[1:], 1.0)]
        if min(group.domains, group.widest) > 1:
            return [group.rings(group.domains + group.widest - 2, 1.0)]
        return [_phase(count - 1, member[:-1], member[1:], 1.0)]
    if kind == "send_receive":  # each member to the next, all at once
        return [_phase(1, member, (member + 1) % count, 1.0)]
    if kind == "all_to_all":  # the piece for the member k places on crosses k edges
        return [_phase(count - 1, member, (member + 1) % count, (count - 1) / 2)]
    if algorithm == "ring":
        # An all-reduce that latency would bind goes domain by domain; NCCL has no such way for the others.
        steps = 2 * (group.domains + group.widest - 2) if kind == "all_reduce" else count - 1
        return [group.rings(steps, passes * (1 - 1 / count))]
    if algorithm == "in-switch":  # the buffer goes up each link once and comes down once
        return [group.rings(1, float(count > 1))]
    if algorithm == "tree":
        group = _Group(member) if group.domains == 1 else group
        return [group.inside(), group.trees(), group.inside()]
    both_ways = [group.inside(), group.across(passes), group.inside()]
    return {"all_reduce": both_ways, "reduce_scatter": both_ways[:2], "all_gather": both_ways[1:]}[
        kind
    ]


def halving_doubling(kind: str, members: int) -> list[Phase]:
    """Partners ever further apart swap ever smaller halves. `members` is a power of two."""
    member, distances = np.arange(members), (1 << k for k in range(members.bit_length() - 1))
    halving = [_phase(1, member, member ^ distance, 0.5 / distance) for distance in distances]
    return halving * (kind != "all_gather") + halving[::-1] * (kind != "reduce_scatter")


def in_step(
    groups: Int[np.ndarray, "groups members"],
    domain: Int[np.ndarray, " hosts"],
    plan: Callable[[np.ndarray], list[Phase]],
) -> list[Phase]:
    """The phases of many groups that run one collective in step, with hosts as the edges' ends.

    `plan` gives a group's phases from its members' domains. Each phase holds every group's edges,
    so the shares on a link count everyone who crosses it.
    """
    domains = domain[groups]
    # Groups that fall into domains alike have the same phases.
    first, alike = classes(mix(domains - domains[:, :1], np.arange(groups.shape[1])).sum(axis=1))
    joined = []
    for each in zip(*(plan(domains[group]) for group in first), strict=True):
        if not (sent := max(phase.sent for phase in each)):
            continue
        if len(groups) * max(len(phase.src) for phase in each) > MAX_PAIRS:
            raise JaxsimError(
                f"{len(groups):,} groups of {groups.shape[1]:,} join more than {MAX_PAIRS:,} pairs "
                "of ranks, which is the limit.",
                "use smaller groups, or fewer ranks.",
            )
        edges = [
            np.broadcast_arrays(hosts[:, phase.src], hosts[:, phase.dst], phase.share * phase.sent)
            for index, phase in enumerate(each)
            for hosts in [groups[alike == index]]
        ]
        src, dst, amount = (np.concatenate(ends, axis=None) for ends in zip(*edges, strict=True))
        joined.append(Phase(sent, max(phase.steps for phase in each), src, dst, amount / sent))
    return joined
