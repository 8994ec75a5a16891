"""Shortest-path routes between hosts, found for many pairs at once.

A pair inside an NVLink domain uses NVLink only. Any other uses switches only, and hosts relay
where that leaves no path.
"""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Int, UInt64
from scipy import sparse
from scipy.sparse import csgraph

from jaxsim.arrays import Ragged, classes, hash_rows, mix, offsets, spans
from jaxsim.errors import JaxsimError
from jaxsim.network.topology import NVLINK, Network

MAX_HOPS = 100_000_000  # links crossed, summed over the distinct routes
_TABLE_CELLS = 4_000_000  # of distances held at a time
_PAIRS_AT_ONCE = 4096

Hops = tuple[np.ndarray, np.ndarray, np.ndarray]  # pair, link, share


def _adjacency(src: np.ndarray, dst: np.ndarray, nodes: int) -> sparse.csr_array:
    ends = src.astype(np.int32), dst.astype(np.int32)
    return sparse.csr_array((np.ones(len(src)), ends), shape=(nodes, nodes))


class _Router:
    """Paths over some of the links, whose inner nodes are all relays."""

    def __init__(
        self,
        network: Network,
        usable: Bool[np.ndarray, " links"],
        relay: Bool[np.ndarray, " nodes"],
    ) -> None:
        self.network, self.nodes = network, len(relay)
        src, dst, links = network.src, network.dst, np.flatnonzero(usable)
        self.by_ends = links[np.argsort(src[links] * self.nodes + dst[links], kind="stable")]
        self.ends = src[self.by_ends] * self.nodes + dst[self.by_ends]

        # Distances are kept between relays only, so they cost no more with more hosts.
        self.relays, self.column = int(relay.sum()), np.cumsum(relay) - 1
        onward, last = links[relay[dst[links]]], links[relay[src[links]]]
        self.onward = Ragged.from_pairs(src[onward], onward, self.nodes)
        self.entrances = Ragged.from_pairs(dst[last], self.column[src[last]], self.nodes)
        inner = onward[relay[src[onward]]]
        self.backwards = _adjacency(self.column[dst[inner]], self.column[src[inner]], self.relays)

    def _distances(self, targets: np.ndarray) -> np.ndarray:
        """[target, relay]: hops to the nearest relay that has a link into the target."""
        table = np.full((len(targets), self.relays), np.inf)
        start, entrances = self.entrances
        for row, target in enumerate(targets):
            if len(near := entrances[start[target] : start[target + 1]]):
                table[row] = csgraph.dijkstra(
                    self.backwards, indices=near, unweighted=True, min_only=True
                )
        return table

    def _next_hops(
        self, node: np.ndarray, target: np.ndarray, table: np.ndarray, row: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The links by which each walker can go on, as (walker, link)."""
        wanted = node * self.nodes + target
        low, high = (np.searchsorted(self.ends, wanted, side) for side in ("left", "right"))
        arriving, direct = spans(low, high)

        begin = self.onward.start[node]
        walker, index = spans(begin, np.where(high > low, begin, self.onward.start[node + 1]))
        link = self.onward.values[index]
        distance = table[row[walker], self.column[self.network.dst[link]]]
        nearest = np.full(len(node), self.relays + 1.0)
        np.minimum.at(nearest, walker, distance)
        shortest = distance == nearest[walker]
        return np.r_[arriving, walker[shortest]], np.r_[self.by_ends[direct], link[shortest]]

    def _walk(
        self,
        node: np.ndarray,
        target: np.ndarray,
        keys: np.ndarray | None,
        table: np.ndarray,
        row: np.ndarray,
    ) -> Iterator[Hops]:
        pair, flow = np.arange(len(node)), np.ones(len(node))
        while len(pair):
            walker, link = self._next_hops(node, target[pair], table, row[pair])
            if keys is None:
                share = flow[walker] / np.bincount(walker)[walker]
            else:
                draw, lowest = mix(keys[pair[walker]], link), np.full(len(pair), ~np.uint64(0))
                np.minimum.at(lowest, walker, draw)
                walker, link = (column[draw == lowest[walker]] for column in (walker, link))
                share = flow[walker]
            pair, node = pair[walker], self.network.dst[link]
            yield pair, link, share
            going = node != target[pair]
            first, same = classes(pair[going] * self.nodes + node[going])
            pair, node, flow = (
                pair[going][first],
                node[going][first],
                np.bincount(same, share[going]),
            )

    def hops(self, src: np.ndarray, dst: np.ndarray, keys: np.ndarray | None) -> Iterator[Hops]:
        """The hops of every pair that has a path."""
        # Targets behind the same relays share their distances.
        first, group = classes(hash_rows(self.entrances.start, mix(self.entrances.values))[dst])
        order, bounds = np.argsort(group, kind="stable"), offsets(np.bincount(group))
        groups_at_once = max(1, _TABLE_CELLS // max(1, self.relays))
        for low in range(0, len(first), groups_at_once):
            high = min(low + groups_at_once, len(first))
            table = self._distances(dst[first[low:high]])
            for begin in range(bounds[low], bounds[high], _PAIRS_AT_ONCE):
                part = order[begin : min(begin + _PAIRS_AT_ONCE, bounds[high])]
                its_keys = None if keys is None else keys[part]
                walk = self._walk(src[part], dst[part], its_keys, table, group[part] - low)
                yield from ((part[pair], link, share) for pair, link, share in walk)


def find_paths(
    network: Network,
    src: Int[np.ndarray, " pairs"],
    dst: Int[np.ndarray, " pairs"],
    keys: UInt64[np.ndarray, " pairs"] | None = None,
) -> sparse.csr_array:
    """[pair, link]: the share of each pair's traffic on each link. Ends are node numbers.

    Traffic splits equally over the next hops. With `keys`, each pair hashes onto one path.
    """
    nodes = len(network.node_names)
    nvlink = network.link_class == NVLINK
    domain = csgraph.connected_components(
        _adjacency(network.src[nvlink], network.dst[nvlink], nodes)
    )[1]
    inside, every_link = domain[src] == domain[dst], np.ones_like(nvlink)
    switches = np.ones(nodes, bool)
    switches[network.host_nodes] = False

    found: list[Hops] = [(np.zeros(0, np.int32), np.zeros(0, np.int32), np.zeros(0))]
    missing, total = src != dst, 0
    for pairs, usable in (inside, nvlink), (~inside, every_link):
        for relay in switches, np.ones_like(switches):
            if not len(todo := np.flatnonzero(pairs & missing)):
                continue
            its_keys = None if keys is None else keys[todo]
            router = _Router(network, usable, relay)
            for pair, link, share in router.hops(src[todo], dst[todo], its_keys):
                found.append((todo[pair].astype(np.int32), link.astype(np.int32), share))
                missing[todo[pair]] = False
                if (total := total + len(link)) > MAX_HOPS:
                    raise JaxsimError(
                        f"the routes cross more than {MAX_HOPS:,} links in all, which is the limit.",
                        "use ECMP routing, or fewer distinct pairs of hosts.",
                        network.name,
                    )
    if missing.any():
        a, b = (network.node_names[end[np.argmax(missing)]] for end in (src, dst))
        raise JaxsimError(
            f"{b} is unreachable from {a}, and the workload sends between them.",
            "add a link that joins them, or place the hosts elsewhere.",
            network.name,
        )
    pair, link, share = map(np.concatenate, zip(*found, strict=True))
    return sparse.csr_array((share, (pair, link)), shape=(len(src), network.links))
