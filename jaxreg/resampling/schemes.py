"""How each scheme turns a random stream into new row counts or a new response, on the device.

Arrays are padded to `size`, and what is drawn for the real rows does not depend on the padding.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.linalg.columns import IN_BOUNDS, lookup
from jaxreg.runtime import draws
from jaxreg.runtime.backend import STATIC, Array, by_row, pytree
from jaxreg.runtime.compiling import jit

POISSON_CDF = np.cumsum([math.exp(-1) / math.factorial(k) for k in range(12)])
ROOT_5 = math.sqrt(5)
WILD_WEIGHTS = {
    "rademacher": ([-1.0, 1.0], [0.5]),
    "mammen": ([(1 - ROOT_5) / 2, (1 + ROOT_5) / 2], [(ROOT_5 + 1) / (2 * ROOT_5)]),
    "webb": (
        [sign * math.sqrt(k / 2) for sign in (-1, 1) for k in (1, 2, 3)],
        [k / 6 for k in range(1, 6)],
    ),
}
"""The values of each distribution, and the cumulative probabilities between them."""


class Draw(NamedTuple):
    """What a replicate changes: the counts or the response. The other is None."""

    counts: Array = None
    y: Array = None


class Scheme:
    """A pytree that turns a stream into a draw, in two halves so that the second can be wide."""

    def choose(self, stream: Array) -> Any:
        """The random part, for one lane. Unless `spread` says otherwise, this is the `Draw`."""
        raise NotImplementedError

    def spread(self, chosen: Any) -> Draw:
        """The draw for each row. It must also work with a last axis of lanes."""
        return chosen

    def draw(self, stream: Array) -> Draw:
        return self.spread(self.choose(stream))


def _count_below(bits: Array, cumulative: Any) -> Array:
    """How many of the cumulative probabilities each word is above."""
    top = (bits >> 32).astype(jnp.uint32)
    return sum((top >= np.uint32(p * 2**32)).astype(jnp.int32) for p in cumulative)


def wild_factors(bits: Array, weights: str) -> Array:
    """Words turned into one of the `WILD_WEIGHTS`, on the host or in a trace."""
    values, cumulative = WILD_WEIGHTS[weights]
    choices = _count_below(bits, cumulative)
    if isinstance(choices, np.ndarray):
        return np.take(values, choices)
    return jax.lax.select_n(choices, *(jnp.full(bits.shape, value) for value in values))


@pytree
class Units:
    """The `n` things that are drawn. Unit `t` is an occurrence of row `owner[t]`, or of row `t`."""

    n: Array
    owner: Array | None
    slots: int = field(metadata=STATIC)
    size: int = field(metadata=STATIC)
    repeated: bool = field(default=False, metadata=STATIC)

    def real(self) -> Array:
        return jnp.arange(self.slots, dtype=jnp.int32) < self.n

    def rows(self, units: Array) -> Array:
        return units if self.owner is None else self.owner[units]

    def tally(self, picks: Array) -> Array:
        """How often each row is among the units that the real slots picked."""
        # A row that occurs once is drawn 256 times with a probability below 1e-400.
        narrow = jnp.int32 if self.repeated else jnp.uint8

        def counted_in(dtype: Any) -> Callable[[Array, Array], Array]:
            return lambda rows, real: (
                jnp.zeros(self.size, dtype).at[rows].add(real.astype(dtype), **IN_BOUNDS)
            ).astype(narrow)

        # Bytes stay in a CPU's cache. A GPU has no atomic addition for them, only a retrying loop.
        return jax.lax.platform_dependent(
            self.rows(picks), self.real(), cpu=counted_in(narrow), default=counted_in(jnp.int32)
        )

    def average(self, values: Array) -> Array:
        """For each row, the mean over its units."""
        if self.owner is None:
            return values
        ones = self.real().astype(float)
        sums, counts = (
            jax.ops.segment_sum(v, self.owner, self.size) for v in (ones * values, ones)
        )
        return sums / jnp.maximum(counts, 1)


@pytree
class Pairs(Scheme):
    """Draws units with replacement; in strata, slot `t` from `span[t]` units at `first[t]`."""

    units: Units
    first: Array | None = None
    span: Array | None = None

    def choose(self, stream: Array) -> Draw:
        bits = draws.words(stream, self.units.slots)
        if self.first is None:
            picks = draws.below(bits, self.units.n)
        else:
            picks = self.first + draws.below(bits, self.span)
        return Draw(self.units.tally(picks))


@pytree
class Splitting(Scheme):
    """Pairs for rows with large frequencies: halve each range of rows, and split its draws."""

    order: Array
    """Each row's place when the rows are sorted by stratum."""
    cumulative: Array
    """The frequencies before each place."""
    low: Array
    high: Array
    """The range of places in each place's stratum."""

    def choose(self, stream: Array) -> Draw:
        places, mass = jnp.arange(len(self.low)), self.cumulative

        def halve(level: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            low, high, count = carry
            middle = (low + high) // 2
            share = (mass[middle] - mass[low]) / jnp.maximum(mass[high] - mass[low], 1)
            key = jax.random.fold_in(draws.key(stream), level)
            left = jax.random.binomial(key, count * (places == low), share, dtype=float)[low]
            is_left = places < middle
            count = jnp.where(is_left, left, count - left)
            return jnp.where(is_left, low, middle), jnp.where(is_left, middle, high), count

        whole = self.low, self.high, mass[self.high] - mass[self.low]
        return Draw(jax.lax.fori_loop(0, len(places).bit_length(), halve, whole)[2][self.order])


@pytree
class Independent(Scheme):
    """An independent "poisson" or "bayesian" (exponential) weight for each unit."""

    units: Units
    frequency: Array | None
    kind: str = field(metadata=STATIC)

    def choose(self, stream: Array) -> Draw:
        if self.frequency is not None:
            total = jax.random.poisson if self.kind == "poisson" else jax.random.gamma
            weights = total(draws.key(stream), jnp.maximum(self.frequency, 1)).astype(float)
        elif self.kind == "poisson":
            weights = _count_below(draws.words(stream, self.units.size), POISSON_CDF).astype(
                jnp.uint8
            )
        else:
            weights = -jnp.log(draws.uniform(draws.words(stream, self.units.size)))
        return Draw(jnp.where(self.units.real(), weights, 0))


@pytree
class Blocks(Scheme):
    """Runs of neighbouring units: of a fixed length, or of geometric lengths around a circle."""

    units: Units
    length: Array
    stationary: bool = field(metadata=STATIC)

    def choose(self, stream: Array) -> Draw:
        n, slots = self.units.n, jnp.arange(self.units.slots, dtype=jnp.int32)
        if self.stationary:
            fresh = (
                draws.uniform(draws.words(draws.branch(stream, 0), len(slots))) * self.length < 1
            )
            began, starts = jax.lax.cummax(jnp.where(fresh, slots, 0)), n
        else:
            began, starts = slots - slots % self.length, n - self.length + 1
        picks = draws.below(draws.word(stream, began.astype(jnp.uint64)), starts) + slots - began
        return Draw(self.units.tally(jnp.where(picks < n, picks, picks - n) * (slots < n)))


@pytree
class Clustered(Scheme):
    """Gives each row the count that its cluster drew; with two ways, the product of both counts."""

    ways: tuple[tuple[Scheme, Array], ...]
    frequency: Array

    def choose(self, stream: Array) -> list[Array]:
        ways = enumerate(self.ways)
        return [scheme.draw(draws.branch(stream, number)).counts for number, (scheme, _) in ways]

    def spread(self, chosen: list[Array]) -> Draw:
        counts = by_row(self.frequency, chosen[0])
        for by_cluster, (_, cluster) in zip(chosen, self.ways):
            counts = counts * lookup(by_cluster, cluster)
        return Draw(counts)


@pytree
class Residual(Scheme):
    """The fitted values plus weighted residuals that are drawn with replacement."""

    units: Units
    fitted: Array
    pool: Array
    scale: Array

    def choose(self, stream: Array) -> Draw:
        picks = draws.below(draws.words(stream, self.units.slots), self.units.n)
        noise = self.units.average(self.pool[self.units.rows(picks)])
        return Draw(y=self.fitted + self.scale * noise)


@pytree
class Wild(Scheme):
    """The fitted values plus each row's own residual times a weight, shared within a cluster."""

    units: Units
    fitted: Array
    residuals: Array
    cluster: Array | None
    weights: str = field(metadata=STATIC)

    def choose(self, stream: Array) -> Draw:
        if self.cluster is None:
            bits = draws.words(stream, self.units.slots)
        else:
            bits = draws.word(stream, self.cluster.astype(jnp.uint64))
        factors = wild_factors(bits, self.weights)
        return Draw(y=self.fitted + self.residuals * self.units.average(factors))


@pytree
class Parametric(Scheme):
    """New outcomes from the fitted distribution."""

    mean: Array
    dispersion: Array
    settings: Mapping[str, Array]
    sampler: Callable[..., Array] = field(metadata=STATIC)

    def choose(self, stream: Array) -> Draw:
        drawn = self.sampler(draws.key(stream), self.mean, self.dispersion, **self.settings)
        return Draw(y=drawn.astype(float))


@pytree
class FromPredictors(Scheme):
    """New outcomes from the fitted distribution, for several predictors."""

    eta: Array
    sampler: Callable[[Array, Array], Array] = field(metadata=STATIC)

    def choose(self, stream: Array) -> Draw:
        return Draw(y=self.sampler(draws.key(stream), self.eta))


@pytree
class Folds(Scheme):
    """Cross-validation: stream `k` leaves out the rows of fold `k`."""

    fold: Array
    frequency: Array

    def choose(self, stream: Array) -> Draw:
        return Draw(jnp.where(self.fold == stream.astype(jnp.int32), 0, self.frequency))


@jit
def draw_one(scheme: Scheme, stream: Array) -> Draw:
    return scheme.draw(stream)
