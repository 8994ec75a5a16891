"""Where a layout's collectives go on the network, folded to one representative per stage.

All ranks of a stage do the same at the same time, so one task stands for all of the stage's groups.
Its route is the sum of theirs: the share on a link counts everyone who really crosses it.
"""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from jaxsim.arrays import classes, mix
from jaxsim.errors import JaxsimError
from jaxsim.network.collectives import MAX_PAIRS, SUPPORTED, Phase, phases
from jaxsim.network.routing import Router
from jaxsim.network.topology import LINK_CLASSES
from jaxsim.simulation.routes import Bundles, bundle_links, rows_of
from jaxsim.specs.hardware import Cluster
from jaxsim.specs.job import Job

INLINE = ("tp", "cp", "ep")
GATHERS = ("gather", "expert_gather")
REDUCES = ("reduce", "expert_reduce")
REPLICATES = ("replicate", "expert_replicate")  # between the shard groups of hybrid sharding
KINDS = ("forward", "backward", *INLINE, *GATHERS, *REDUCES, *REPLICATES)


class Exchange(NamedTuple):
    """One kind of traffic. Send and receive is a broadcast in a group of two."""

    kind: str
    groups: Int[np.ndarray, "stages groups members"]
    collective: str
    algorithm: str | None = None


class Flow(NamedTuple):
    """One phase of an exchange, as each stage's representative runs it."""

    sent: float  # a task's size, per byte of buffer
    shares: sparse.csr_array  # [stage, link]
    latency: Float[np.ndarray, "stages classes"]  # of one call, by the class of link it is spent on
    pace: Float[np.ndarray, "stages classes"]  # seconds per byte of buffer, on the busiest link
    in_switch: bool = False


class Alone(NamedTuple):
    """What each kind costs at least, on any stage. A leading axis is over jobs."""

    pace: Float[np.ndarray, "*jobs kinds classes"]
    latency: Float[np.ndarray, "*jobs kinds classes"]
    leaves_domain: Float[np.ndarray, "*jobs kinds"]
    in_switch: Float[np.ndarray, "*jobs kinds"]


def ranks_by_stage(job: Job) -> Int[np.ndarray, "stages places"]:
    """Within a stage, tp varies fastest, then cp, then dp."""
    layout, stages = job.layout, job.layout.pp
    slowest_first = layout.order.split("-")[::-1]
    sizes = {"tp": layout.tp, "cp": layout.cp, "dp": job.dp, "pp": stages}
    grid = np.arange(job.gpus).reshape([sizes[axis] for axis in slowest_first])
    grid = grid.transpose([slowest_first.index(axis) for axis in ("pp", "dp", "cp", "tp")])
    return grid.reshape(stages, -1)


def exchanges(job: Job) -> list[Exchange]:
    layout, stages, ranks = job.layout, job.layout.pp, ranks_by_stage(job)

    def groups(members: int, stride: int) -> np.ndarray:
        blocks = ranks.reshape(stages, -1, members, stride)
        return np.sort(blocks.swapaxes(2, 3).reshape(stages, -1, members), axis=-1)

    def collective(kind: str, members: int, stride: int, name: str) -> Exchange:
        algorithm = layout.algorithm if name in SUPPORTED[layout.algorithm] else "ring"
        return Exchange(kind, groups(members, stride), name, algorithm)

    found = [
        Exchange(kind, np.stack([ranks, np.roll(ranks, -direction, axis=0)], axis=-1), "broadcast")
        for kind, direction in (("forward", 1), ("backward", -1))
        if stages > 1
    ]
    found += [
        collective("tp", layout.tp, 1, "all_gather" if layout.sequence_parallel else "all_reduce"),
        Exchange(
            "cp",
            groups(layout.cp, layout.tp),
            "all_gather" if layout.cp_kind == "ring" else "all_to_all",
        ),
        Exchange("ep", groups(layout.ep, job.expert_tp), "all_to_all"),
    ]
    holders = [("", job.replicas, job.shards, layout.tp)]
    if job.model.experts:
        holders.append(
            ("expert_", job.expert_replicas, job.expert_shards, layout.ep * job.expert_tp)
        )
    for prefix, replicas, shards, stride in holders:
        if layout.zero_stage == 0:
            found.append(collective(f"{prefix}reduce", replicas, stride, "all_reduce"))
        else:
            found.append(collective(f"{prefix}gather", shards, stride, "all_gather"))
            found.append(collective(f"{prefix}reduce", shards, stride, "reduce_scatter"))
            found.append(
                collective(f"{prefix}replicate", replicas // shards, stride * shards, "all_reduce")
            )
    return [exchange for exchange in found if exchange.groups.shape[-1] > 1]


class Traffic:
    """The flows of one placement of ranks."""

    def __init__(self, kinds: list[str], flows: list[Flow], links: int) -> None:
        self.kinds, self.flows, self._links = tuple(kinds), flows, links
        pace, latency = np.zeros((2, len(KINDS), len(LINK_CLASSES)))
        leaves_domain, in_switch = np.zeros((2, len(KINDS)))
        for kind, flow in zip(map(KINDS.index, kinds), flows, strict=True):
            pace[kind] += flow.pace.min(axis=0)
            latency[kind] += flow.latency.min(axis=0)
            leaves_domain[kind] = leaves_domain[kind] or flow.pace[:, 1:].any()
            in_switch[kind] = flow.in_switch
        self.alone = Alone(pace, latency, leaves_domain, in_switch)

    @functools.cached_property
    def bundles(self) -> Bundles:
        """Route 0 is empty; route `1 + flow * stages + stage` is that stage's."""
        rows = [sparse.csr_array((1, self._links)), *(flow.shares for flow in self.flows)]
        return bundle_links(sparse.csr_array(sparse.vstack(rows, format="csr")))


class Fabric:
    """A cluster at one size. Layouts that place their ranks alike share their flows."""

    def __init__(self, router: Router, hashed_by: tuple[int, int] | None = None) -> None:
        """With `hashed_by`, a seed and a sample, each pair of GPUs keeps to one path."""
        self.network, self._router, self._hashed_by = router.network, router, hashed_by
        self._flows: dict[tuple, list[Flow]] = {}
        self._traffic: dict[tuple, Traffic] = {}

    def traffic(self, job: Job) -> Traffic:
        layout = job.layout
        key = (
            *(layout.tp, layout.cp, layout.pp, layout.ep, job.expert_tp, job.shards, layout.order),
            *(layout.zero_stage == 0, layout.sequence_parallel, layout.cp_kind, layout.algorithm),
            bool(job.model.experts),
        )
        if key not in self._traffic:
            found = [(each.kind, flow) for each in exchanges(job) for flow in self.flows_of(each)]
            kinds, flows = [kind for kind, _ in found], [flow for _, flow in found]
            self._traffic[key] = Traffic(kinds, flows, self.network.links)
        return self._traffic[key]

    def flows_of(self, exchange: Exchange) -> list[Flow]:
        _, groups, collective, algorithm = exchange
        if algorithm == "ring" and collective == "reduce_scatter":
            collective = "all_gather"  # the same traffic
        key = groups.shape, groups.tobytes(), collective, algorithm
        if key not in self._flows:
            if collective == "all_to_all" and groups.size * groups.shape[-1] > MAX_PAIRS:
                cause = f"the all-to-alls join more than {MAX_PAIRS:,} pairs of GPUs, which is the limit."
                raise JaxsimError(cause, f"lower {exchange.kind}.")
            nodes = self.network.host_nodes[groups.reshape(-1, groups.shape[-1])]
            domain = self._router.domain[nodes]
            # Groups that fall into domains alike have the same phases.
            first, pattern = classes(
                mix(domain - domain[:, :1], np.arange(domain.shape[1])).sum(axis=1)
            )
            planned = zip(
                *(phases(collective, domain[group], algorithm) for group in first), strict=True
            )
            self._flows[key] = [
                self._flow(each, nodes, pattern, len(groups))._replace(
                    in_switch=algorithm == "in-switch"
                )
                for each in planned
                if any(phase.sent for phase in each)
            ]
        return self._flows[key]

    def _flow(
        self, each: tuple[Phase, ...], nodes: np.ndarray, pattern: np.ndarray, stages: int
    ) -> Flow:
        network, sent, columns = self.network, max(phase.sent for phase in each), []
        for index, phase in enumerate(each):
            group = np.flatnonzero(pattern == index)[:, None]
            stage, share = group // (len(nodes) // stages), phase.share * phase.sent / sent
            edges = nodes[group, phase.src], nodes[group, phase.dst], stage, share, phase.steps
            columns.append([column.ravel() for column in np.broadcast_arrays(*edges)])
        src, dst, stage, share, steps = map(np.concatenate, zip(*columns, strict=True))
        keys = None if self._hashed_by is None else mix(*self._hashed_by, src, dst)
        paths = self._router.paths(src, dst, keys)
        by_stage = sparse.csr_array((share, (stage, np.arange(len(src)))), shape=(stages, len(src)))
        shares = sparse.csr_array(by_stage @ paths)

        by_class = network.link_class[:, None] == np.arange(len(LINK_CLASSES))
        waits = steps[:, None] * (paths @ (by_class * network.latency[:, None]))
        latency, pace = np.zeros((2, stages, len(LINK_CLASSES)))
        slowest_last = np.argsort(waits.sum(axis=1), kind="stable")
        latency[stage[slowest_last]] = waits[slowest_last]
        cell = rows_of(shares) * len(LINK_CLASSES) + network.link_class[shares.indices]
        np.maximum.at(
            pace.reshape(-1), cell, sent * shares.data / network.bandwidth[shares.indices]
        )
        return Flow(sent, shares, latency, pace)


@functools.lru_cache(32)
def fabric_of(cluster: Cluster, gpus: int) -> Fabric:
    return Fabric(Router(cluster.network(gpus)))
