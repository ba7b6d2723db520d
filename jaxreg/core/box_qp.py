"""An active-set method for the dual of a Newton step, on the host or under `vmap`."""

from typing import NamedTuple

from jaxreg.linalg.small import diagonal_scale, solve_positive
from jaxreg.runtime.backend import Array, epsilon, namespace, while_loop

PROXIMITY = 1e-12
"""A pull toward the starting multipliers, which keeps redundant rows from making Q singular."""
LEAST_PROXIMITY = 8
"""In units of the last place, for types in which the above would be lost in rounding."""
BLOCK_PASSES = 8
"""Block pivoting usually ends within this many passes, if it ends at all."""


class BoxQP(NamedTuple):
    """Minimise `x @ Q @ x / 2 - r @ x` for `low <= x <= high`. Leading axes are a batch."""

    Q: Array
    r: Array
    low: Array
    high: Array

    def scaled(self, scale: Array) -> "BoxQP":
        """The problem in `x * scale`."""
        Q = self.Q / scale[..., None] / scale[..., None, :]
        return BoxQP(Q, self.r / scale, self.low * scale, self.high * scale)


class Answer(NamedTuple):
    x: Array
    solved: Array


class _State(NamedTuple):
    x: Array
    free: Array
    solved: Array
    passes: Array


def active_set(qp: BoxQP, start: Array, max_passes: int | None = None) -> Answer:
    """Solve exactly, from multipliers that are in the box.

    The first passes change every row that is wrong at once (block principal pivoting), which is
    quick but can cycle. Later ones change one row and never go uphill, so they end.
    """
    xp = namespace(qp, start)
    m = qp.r.shape[-1]
    scale, eye = diagonal_scale(qp.Q), xp.eye(m, dtype=qp.Q.dtype)
    Q, r, low, high = qp.scaled(scale)
    start = xp.clip(start * scale, low, high)
    proximity = max(PROXIMITY, LEAST_PROXIMITY * epsilon(Q))
    Q, r = Q + proximity * eye, r + proximity * start

    def descent(x: Array) -> Array:
        return r - (Q @ x[..., None])[..., 0]

    def any_of(flags: Array) -> Array:
        return xp.any(flags, axis=-1, keepdims=True)

    def step(state: _State) -> _State:
        x, free, block = state.x, state.free, state.passes < BLOCK_PASSES
        system = xp.where(free[..., None] & free[..., None, :], Q, eye)
        right = xp.where(free, descent(x), 0)[..., None]
        target = x + solve_positive(system, right, ~state.solved)[..., 0]
        clipped = xp.clip(target, low, high)
        outside = clipped != target
        room = xp.where(outside, (clipped - x) / (target - x), 1)
        length = xp.min(room, axis=-1, keepdims=True)
        blocked = outside & (block | (room <= length))
        x = xp.where(block | blocked, clipped, xp.clip(x + length * (target - x), low, high))

        force = descent(target)
        noise = 10 * proximity * (xp.abs(r) + xp.max(xp.abs(x), axis=-1, keepdims=True))
        wants = ~free & (((force > noise) & (x < high)) | ((force < -noise) & (x > low)))
        most_violated = xp.argmax(xp.where(wants, xp.abs(force), 0), axis=-1, keepdims=True)
        released = wants & (block | (~any_of(outside) & (xp.arange(m) == most_violated)))
        solved = ~(any_of(outside) | any_of(wants))[..., 0]
        free = (free & ~blocked) | released
        # Where block pivoting has failed, as in a wide lasso, it has strayed far from the answer.
        again = (state.passes + 1 == BLOCK_PASSES) & ~solved[..., None]
        x, free = xp.where(again, first.x, x), xp.where(again, first.free, free)
        return _State(x, free, solved, state.passes + 1)

    # Single pivots take each row in and out about once.
    limit = BLOCK_PASSES + 4 * m + 20 if max_passes is None else max_passes
    start = xp.broadcast_to(start, r.shape)
    first = _State(start, (low < start) & (start < high), xp.zeros(r.shape[:-1], bool), 0)
    last = while_loop(lambda state: ~xp.all(state.solved) & (state.passes < limit), step, first)
    # Scaling back must not move a multiplier off its bound.
    x = xp.where(last.x <= low, qp.low, xp.where(last.x >= high, qp.high, last.x / scale))
    return Answer(x, last.solved)
