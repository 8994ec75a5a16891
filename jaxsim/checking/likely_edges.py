"""The edges that a loose node probably lacks, by analogy with nodes that are numbered like it."""

from collections import Counter, defaultdict

from jaxsim.checking.diagram import Diagram, stem

_MOST_RULES = 8  # for one stem, which keeps the search linear

Numbers = tuple[int, ...]


class LikelyEdges:
    """A rule says that a stem feeds another, whose numbers are so much higher."""

    def __init__(self, diagram: Diagram) -> None:
        self._diagram, self._keys = diagram, [stem(node.name) for node in diagram.nodes]
        self._index = {key: index for index, key in enumerate(self._keys)}
        # Each is a pair: for the edges out of a node, and for those into it.
        self._rules = defaultdict(Counter), defaultdict(Counter)
        self._inner: tuple[set[str], set[str]] = set(), set()
        for tail, head in diagram.pairs:
            for side, (own, numbers), (other, theirs) in (
                (0, self._keys[tail], self._keys[head]),
                (1, self._keys[head], self._keys[tail]),
            ):
                if numbers and len(numbers) == len(theirs):
                    shift = tuple(b - a for a, b in zip(numbers, theirs, strict=True))
                    self._rules[side][own][other, shift] += 1
                    if not any(shift):
                        self._inner[side].add(own)
        self._commonest = [
            {own: [rule for rule, _ in seen.most_common(_MOST_RULES)] for own, seen in side.items()}
            for side in self._rules
        ]
        # Loose nodes that begin, and that end, the run of nodes with their numbers.
        self._borders = defaultdict(list), defaultdict(list)
        for index, (own, numbers) in enumerate(self._keys):
            for side in 0, 1:
                if self._is_loose(index, 1 - side) and own not in self._inner[1 - side]:
                    self._borders[side][numbers].append(index)

    def after(self, node: int) -> int | None:
        return self._neighbour(node, 0)

    def before(self, node: int) -> int | None:
        return self._neighbour(node, 1)

    def _is_loose(self, node: int, side: int) -> bool:
        return node not in (self._diagram.feeding, self._diagram.fed)[side]

    def _neighbour(self, node: int, side: int) -> int | None:
        own, numbers = self._keys[node]
        alike = [
            self._index[key]
            for other, shift in self._commonest[side].get(own, ())
            if (key := (other, tuple(map(sum, zip(numbers, shift, strict=False))))) in self._index
        ]
        if alike := [other for other in alike if other != node]:
            return min(alike, key=lambda other: not self._is_loose(other, 1 - side))
        if own in self._inner[side] or len(numbers) > _MOST_RULES:
            return None
        # The last node of one layer feeds the first of the next.
        for place, number in enumerate(numbers):
            neighbour: Numbers = (*numbers[:place], number + 1 - 2 * side, *numbers[place + 1 :])
            if len(found := self._borders[side].get(neighbour, ())) == 1:
                return found[0]
        return None
