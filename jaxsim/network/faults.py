"""Cables that are slow or gone, named as a user names them."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from jaxsim.errors import JaxsimError, quoted
from jaxsim.network.topology import Network

_NAMES_SHOWN = 4


def _plain(name: str) -> str:
    return re.sub(r"^(gpu|rank)", "host", re.sub(r"[\s_]", "", name.lower()))


def ends_of(cable: str) -> list[str]:
    """The two nodes of `leaf0-spine1`, `leaf 0 -> spine 1` or `3-40`."""
    ends = [end.strip() for end in re.split(r"<?->|-", cable)]
    if len(ends) != 2 or not all(ends):
        raise JaxsimError(
            f"cannot read the link {quoted(cable)}.",
            "name its two nodes, like leaf0-spine1, or number them, like 3-40.",
        )
    return ends


def _node(network: Network, names: list[str], name: str) -> int:
    if _plain(name) in names:
        return names.index(_plain(name))
    if re.fullmatch(r"[0-9]{1,9}", name) and int(name) < len(names):
        return int(name)
    last = {each.rstrip("0123456789"): each for each in names}
    raise JaxsimError(
        f"there is no node {quoted(name)}.",
        f"give a number below {len(names)}, or a name; the last are {', '.join(last.values())}.",
        network.name,
    )


def _cable(network: Network, names: list[str], cable: str, gone: np.ndarray) -> int:
    """Of parallel cables, the first that is not gone."""
    a, b = (_node(network, names, end) for end in ends_of(cable))
    own = np.flatnonzero((network.src == a) & ~np.repeat(gone, 2))
    if len(between := own[network.dst[own] == b]):
        return int(between[0]) // 2
    near = list(dict.fromkeys(network.node_names[node] for node in network.dst[own]))
    shown = near if len(near) <= _NAMES_SHOWN else [*near[:2], "...", *near[-2:]]
    raise JaxsimError(
        f"no cable joins {network.node_names[a]} and {network.node_names[b]}.",
        f"name the two ends of a cable: {network.node_names[a]} is joined to "
        f"{', '.join(shown) or 'nothing'}.",
        network.name,
    )


def with_faults(
    network: Network, slow: Sequence[tuple[str, float]], failed: Sequence[str]
) -> Network:
    """Each slow cable takes `factor` times as long, both ways. Routes go round a failed one."""
    if not slow and not failed:
        return network
    gone, bandwidth = np.zeros(network.links // 2, bool), network.bandwidth.copy()
    names = [_plain(each) for each in network.node_names]
    for cable in failed:
        gone[_cable(network, names, cable, gone)] = True
    for cable, factor in slow:
        bandwidth.reshape(-1, 2)[_cable(network, names, cable, gone)] /= factor
    kept = ~np.repeat(gone, 2)
    columns = {
        name: getattr(network, name)[kept] for name in ("src", "dst", "latency", "link_class")
    }
    return dataclasses.replace(network, bandwidth=bandwidth[kept], **columns)
