"""A network in one line: `KIND:BANDWIDTH[,LATENCY][,option=value...]`, or `free`."""

import dataclasses
import math
import re
from collections.abc import Callable
from typing import Any

from jaxsim.errors import JaxsimError, one_of, quoted
from jaxsim.network import builders
from jaxsim.network.topology import Network


def _whole(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,12}", text):
        raise JaxsimError(f"{quoted(text)} is not a whole number.", "write digits only.")
    return int(text)


def _ratio(text: str) -> float:
    try:
        return float(text.removesuffix(":1"))
    except ValueError:
        raise JaxsimError(f"{quoted(text)} is not a ratio.", "write it like 2 or 2:1.") from None


def _shape(text: str) -> list[int]:
    return [_whole(side.strip()) for side in text.lower().split("x")]


_COMMON = {"hosts": _whole, "bandwidth": str, "latency": str}
_KINDS: dict[str, tuple[Callable[..., Network], dict[str, Callable[[str], Any]]]] = {
    "star": (builders.star, {}),
    "fat-tree": (builders.fat_tree, {"radix": _whole, "tiers": _whole, "oversubscription": _ratio}),
    "rail": (
        builders.rail,
        {
            "nvlink": str,
            "nvlink_latency": str,
            "domain": _whole,
            "domains_per_leaf": _whole,
            "spines": _whole,
            "sites": _whole,
            "site_bandwidth": str,
            "site_latency": str,
            "oversubscription": _ratio,
        },
    ),
    "ring": (builders.ring, {}),
    "torus": (builders.torus, {"shape": _shape}),
    "dumbbell": (builders.dumbbell, {"left": _whole, "bottleneck": str, "bottleneck_latency": str}),
}


def looks_like_spec(text: str) -> bool:
    word = text.strip().lower().replace("_", "-")
    return (
        word == "free" or word in _KINDS or re.match(r"[a-z-]{2,}\s*:(?![/\\])", word) is not None
    )


def _options(text: str, readers: dict[str, Callable[[str], Any]]) -> dict[str, Any]:
    options = {}
    unnamed = ["bandwidth", "latency"]
    for part in filter(None, map(str.strip, text.split(","))):
        key, equals, value = part.partition("=")
        if not equals and not unnamed:
            raise JaxsimError(
                f"{quoted(part)} has no name.", "after bandwidth and latency, write option=value."
            )
        key, value = (one_of(key, readers, "option"), value) if equals else (unnamed.pop(0), part)
        if key in options:
            raise JaxsimError(f"{key} is given twice.", "keep one.")
        options[key] = readers[key](value.strip())
    return options


def is_sized(text: str) -> bool:
    """Whether a spec gives its own number of hosts."""
    return re.search(r"[:,]\s*(?:hosts|shape)\s*=", text, re.IGNORECASE) is not None


def _build(text: str, hosts: int | None) -> Network:
    word, _, rest = text.partition(":")
    kind = one_of(word, [*_KINDS, "free"], "kind of network")
    build, readers = _KINDS.get(kind, _KINDS["star"])
    options = _options(rest, _COMMON | readers)
    if kind == "free":
        if options.keys() - {"hosts"}:
            raise JaxsimError("a free network has no bandwidth or latency.", "use star: instead.")
        options["bandwidth"] = math.inf
    if "bandwidth" not in options:
        raise JaxsimError("the bandwidth is missing.", f"write it like {kind}:100Gbps.")
    if "shape" in options and "hosts" in options:
        raise JaxsimError("both shape and hosts are given.", "keep one.")
    size = options.pop("shape", options.pop("hosts", hosts))
    if size is None:
        raise JaxsimError("the number of hosts is missing.", "add it, like hosts=16.")
    return build(size, **options)


def from_spec(text: str, hosts: int | None = None) -> Network:
    """The network that `text` describes, with `hosts` hosts unless it gives its own size."""
    try:
        return dataclasses.replace(_build(text, hosts), name=text.strip())
    except JaxsimError as error:
        raise error.at(f"network {quoted(text)}") from None
