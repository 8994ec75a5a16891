"""The attributes that give a DOT node or edge its duration, its size and its hosts."""

import math
import re

from jaxsim.errors import JaxsimError, quoted
from jaxsim.formats.dot_syntax import Attributes
from jaxsim.formats.text import is_whole
from jaxsim.network.topology import MAX_NODES
from jaxsim.units import parse_bandwidth, parse_time

_DURATIONS = {
    "duration": "",
    "time": "",
    "seconds": "s",
    **{f"duration_{unit}": unit for unit in ("s", "ms", "us", "ns")},
}
_SIZES = ("size", "bytes", "size_bytes")
_COSTS = frozenset((*_DURATIONS, *_SIZES))
_RANGE = re.compile(r"(\d{1,9})(?:-(\d{1,9}))?", re.ASCII)


def has_cost(attributes: Attributes) -> bool:
    return any(attributes[key] for key in _COSTS.intersection(attributes))


def _only(attributes: Attributes, keys: tuple[str, ...]) -> str | None:
    # An empty value is how DOT takes back a default.
    given = [key for key in keys if attributes.get(key)]
    if len(given) > 1:
        raise JaxsimError(f"{given[0]} and {given[1]} are both given.", "keep one of them.")
    return given[0] if given else None


def duration_of(attributes: Attributes) -> float:
    key = _only(attributes, tuple(_DURATIONS))
    return 0.0 if key is None else parse_time(attributes[key] + _DURATIONS[key])


def number(text: str, key: str) -> float:
    try:
        if 0 <= (value := float(text)) < math.inf:
            return value
    except ValueError:
        pass
    raise JaxsimError(f"{key} is {quoted(text)}.", "give a finite number, zero or more.")


def size_of(attributes: Attributes) -> float | None:
    if (key := _only(attributes, _SIZES)) is None:
        return None
    text = attributes[key].strip()
    try:
        # A size is spelled as a rate is, bits and bytes included, less the "/s".
        return parse_bandwidth(f"{text}/s") if text[-1:].isalpha() else number(text, key)
    except JaxsimError:
        fix = 'give a number of bytes, or write it like "1.5GB" or "64MiB".'
        raise JaxsimError(f"{key} {quoted(text)} is not plainly a size.", fix) from None


def whole(text: str, key: str) -> int:
    if not is_whole(text.strip()):
        raise JaxsimError(f"{key} is {quoted(text)}.", "give a whole number, zero or more.")
    return int(text)


def hosts_of(attributes: Attributes, key: str) -> list[int]:
    """The hosts in a list such as `0-3, 8`, in its order."""
    hosts: list[int] = []
    for part in attributes.get(key, "").replace(",", " ").split():
        match = _RANGE.fullmatch(part)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (1, 0)
        if first > last:
            fix = "give hosts by number, like 3, or like 0-3,8 for several."
            raise JaxsimError(f"{key} is {quoted(attributes[key])}.", fix)
        if last >= MAX_NODES or (last > first and len(hosts) + last - first >= MAX_NODES):
            cause = f"{key} passes the limit of {MAX_NODES:,} hosts."
            raise JaxsimError(cause, "number the hosts from 0.")
        hosts += range(first, last + 1)
    return hosts
