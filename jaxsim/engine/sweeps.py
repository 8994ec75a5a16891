"""The few irregular operations that the loop is written in, with a form for each kind of device.

A step visits ragged rows: the hops of each live route, the dependencies of each blocked task.
`Parallel` does that with gathers and scatters over a fixed number of slots, which suits a GPU.
`Serial` walks only the entries that exist, and has no scatter, which lets XLA compile the whole
simulation into one CPU function. Both give the same numbers.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int

BLOCK = 4  # entries listed at a time: most rows then take one iteration
_WORD = 32

T = TypeVar("T")
Combine = Callable[[Array, Array], Array]
Visit = Callable[..., Sequence[tuple[Array, Array]]]


def take(table: Array, index: Array) -> Array:
    """`table[index]` for indices known to be in range, with the least code to check them."""
    unsigned = lax.convert_element_type(index, jnp.uint32)
    if index.ndim == 0:
        return lax.dynamic_index_in_dim(table, unsigned, keepdims=False)
    numbers = lax.GatherDimensionNumbers((), (0,), (0,))
    return lax.gather(
        table, lax.expand_dims(unsigned, (1,)), numbers, (1,), mode="promise_in_bounds"
    )


def add(a: Array, b: Array, /) -> Array:
    return lax.add(a, b)


# One instruction each; `lax.min` and `lax.max` spend several more on NaN, which never gets here.
def least(a: Array, b: Array, /) -> Array:
    return lax.select(lax.lt(a, b), a, b)


def most(a: Array, b: Array, /) -> Array:
    return lax.select(lax.gt(a, b), a, b)


def minima(*arrays: Array) -> Sequence[Array]:
    """The least value of each array, in one pass."""
    start = (np.float64(np.inf),) * len(arrays)
    return lax.reduce(arrays, start, lambda a, b: tuple(map(least, a, b)), (0,))


class Rows(NamedTuple):
    """A ragged table: row r is `start[r] : start[r + 1]` of each column."""

    start: Int[Array, " rows+1"]
    columns: tuple[Array, ...]  # with at least BLOCK entries of padding at the end
    slots: int  # the most entries that the lanes' rows can have at once


class Entries(NamedTuple):
    """A list of (lane, columns of a ragged table)."""

    lane: Int[Array, " slots"]
    columns: tuple[Array, ...]
    used: Array  # which slots hold an entry: a count for Serial, a mask for Parallel

    def only_if(self, wanted: Bool[Array, ""]) -> "Entries":
        """All of the entries, or none."""
        return self._replace(used=self.used * wanted)


class Sweeps(Protocol):
    def any(self, flags: Array) -> Bool[Array, ""]:
        """Whether a loop goes on. Its body must change nothing where no flag is set."""
        ...

    def lanes(self, count: int) -> Entries:
        """One entry for every lane."""
        ...

    def expand(self, table: Rows, row: Array, live: Array) -> Entries:
        """The entries of every live lane's row."""
        ...

    def keep(self, entries: Entries, wanted: Callable[[Array], Array]) -> Entries:
        """The entries of the lanes that are wanted."""
        ...

    def fold(self, entries: Entries, visit: Visit, *tables: tuple[Combine, Array]) -> list[Array]:
        """Combine into each table the (position, value) that `visit(lane, *columns)` gives for it."""
        ...

    def store(self, table: Array, position: Array, value: Array, lanes: Array) -> Array:
        """Set `table[position] = value` for the flagged lanes."""
        ...


def _put(table: Array, position: Array, value: Array) -> Array:
    """Write one value, or a block of them."""
    unsigned = lax.convert_element_type(position, jnp.uint32)
    return lax.dynamic_update_slice_in_dim(table, lax.reshape(value, (value.size,)), unsigned, 0)


def _each(count: Array, body: Callable[[Array, T], T], state: T, stride: int = 1) -> T:
    def step(carry: tuple[Array, T]) -> tuple[Array, T]:
        return carry[0] + stride, body(*carry)

    return lax.while_loop(lambda carry: carry[0] < count, step, (jnp.int32(0), state))[1]


def _each_flagged(flags: Array, body: Callable[[Array, T], T], state: T) -> T:
    """Visit the set flags, at a cost that follows their number and not that of the lanes."""
    rows = jnp.pad(flags, (0, -len(flags) % _WORD)).reshape(-1, _WORD)
    bit_values = np.uint32(1) << np.arange(_WORD, dtype=np.uint32)[None]
    words = jnp.where(rows, bit_values, np.uint32(0)).sum(1, dtype=jnp.uint32)

    def each_bit(word: Array, state: T) -> T:
        def step(carry: tuple[Array, T]) -> tuple[Array, T]:
            bits, state = carry
            below = lax.population_count(~bits & (bits - 1)).astype(jnp.int32)
            return bits & (bits - 1), body(word * _WORD + below, state)

        return lax.while_loop(lambda carry: carry[0] != 0, step, (take(words, word), state))[1]

    return _each(jnp.int32(len(words)), each_bit, state)


def _no_entries(slots: int, like: Sequence[Array]) -> Entries:
    columns = tuple(jnp.zeros(slots, column.dtype) for column in like)
    return Entries(jnp.zeros(slots, jnp.int32), columns, jnp.int32(0))


def _read(entries: Entries, slot: Array) -> list[Array]:
    return [take(column, slot) for column in (entries.lane, *entries.columns)]


def _write(entries: Entries, slot: Array, lane: Array, values: Sequence[Array]) -> Entries:
    columns = (_put(old, slot, new) for old, new in zip(entries.columns, values, strict=True))
    return Entries(_put(entries.lane, slot, lane), tuple(columns), entries.used)


class Serial:
    def any(self, flags: Array) -> Bool[Array, ""]:
        return flags.any()

    def lanes(self, count: int) -> Entries:
        lane = jnp.arange(count, dtype=jnp.int32)
        return Entries(lane, (), jnp.int32(count))

    def expand(self, table: Rows, row: Array, live: Array) -> Entries:
        def append_lane(lane: Array, entries: Entries) -> Entries:
            its_row = take(row, lane)
            begin = take(table.start, its_row)
            count = take(table.start, its_row + 1) - begin

            # A block may run past the row's end; the next lane writes over that.
            def append(offset: Array, entries: Entries) -> Entries:
                at = lax.convert_element_type(begin + offset, jnp.uint32)
                blocks = [lax.dynamic_slice_in_dim(column, at, BLOCK) for column in table.columns]
                return _write(entries, entries.used + offset, lax.broadcast(lane, (BLOCK,)), blocks)

            return _each(count, append, entries, BLOCK)._replace(used=entries.used + count)

        return _each_flagged(live, append_lane, _no_entries(table.slots + BLOCK, table.columns))

    def keep(self, entries: Entries, wanted: Callable[[Array], Array]) -> Entries:
        def move(slot: Array, kept: Entries) -> Entries:
            lane, *values = _read(entries, slot)
            return _write(kept, kept.used, lane, values)._replace(used=kept.used + wanted(lane))

        return _each(entries.used, move, _no_entries(len(entries.lane), entries.columns))

    def fold(self, entries: Entries, visit: Visit, *tables: tuple[Combine, Array]) -> list[Array]:
        def update(slot: Array, totals: list[Array]) -> list[Array]:
            found = visit(*_read(entries, slot))
            return [
                _put(total, position, combine(take(total, position), value))
                for (combine, _), total, (position, value) in zip(
                    tables, totals, found, strict=True
                )
            ]

        return _each(entries.used, update, [table for _, table in tables])

    def store(self, table: Array, position: Array, value: Array, lanes: Array) -> Array:
        def update(lane: Array, table: Array) -> Array:
            return _put(table, take(position, lane), take(value, lane))

        return _each_flagged(lanes, update, table)


class Parallel(NamedTuple):
    batch_axes: tuple[str, ...] = ()

    def any(self, flags: Array) -> Bool[Array, ""]:
        # One answer for the whole batch: a batched condition makes `while_loop` select over all
        # of its state, task tables included, on every iteration.
        return lax.pmax(flags.any().astype(jnp.int32), self.batch_axes) > 0

    def lanes(self, count: int) -> Entries:
        lane = jnp.arange(count, dtype=jnp.int32)
        return Entries(lane, (), lane >= 0)

    def expand(self, table: Rows, row: Array, live: Array) -> Entries:
        begin = take(table.start, row)
        count = (take(table.start, row + 1) - begin) * live
        end = jnp.cumsum(count, dtype=jnp.int32)
        slot = jnp.arange(table.slots, dtype=jnp.int32)
        used = slot < end[-1]
        passed = jnp.cumsum(jnp.zeros_like(slot).at[end].add(1, mode="drop"), dtype=jnp.int32)
        lane = passed * used
        index = (slot + take(begin + count - end, lane)) * used
        return Entries(lane, tuple(take(column, index) for column in table.columns), used)

    def keep(self, entries: Entries, wanted: Callable[[Array], Array]) -> Entries:
        return entries._replace(used=entries.used & wanted(entries.lane))

    def fold(self, entries: Entries, visit: Visit, *tables: tuple[Combine, Array]) -> list[Array]:
        totals = []
        found = visit(entries.lane, *entries.columns)
        for (combine, table), (position, value) in zip(tables, found, strict=True):
            at = table.at[jnp.where(entries.used, position, len(table))]
            scatter = {add: at.add, least: at.min, most: at.max}[combine]
            totals.append(scatter(value, mode="drop"))
        return totals

    def store(self, table: Array, position: Array, value: Array, lanes: Array) -> Array:
        return table.at[jnp.where(lanes, position, len(table))].set(value, mode="drop")
