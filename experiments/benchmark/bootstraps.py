"""Bootstraps, against the fastest loop of refits and against a tuned NumPy loop."""

import contextlib
import functools

import numpy as np

from experiments.benchmark import data, timing

SHAPES = ((200, 4, 10_000), (10_000, 20, 2000), (200_000, 50, 1000))
PLAIN = ("squared", "logistic", "poisson")


def jobs(seed):
    found = {}

    def add(name, make, replicates, measure=compare):
        found[f"{name}, {replicates:,}"] = lambda: measure(make(), replicates)

    def simulated(label, loss, n, p, replicates, measure=compare, **changes):
        def make():
            return data.simulate(loss, n, p)._replace(**changes)

        add(f"{label} {n:,} x {p}", make, replicates, measure)

    for shape in SHAPES:
        for loss in PLAIN:
            simulated(loss, loss, *shape)
        simulated("own loss", "poisson", *shape, measure=own_loss)
    add("constrained credit_lags", data.credit_lags, 2000)
    for loss in ("huber", "quantile"):
        simulated(loss, loss, 5000, 10, 1000)
    simulated("lasso", "squared", 5000, 10, 1000, l1=0.1)
    for k, loss in enumerate(PLAIN):
        simulated(f"fresh {loss}", loss, *data.fresh_shape([seed, k], (500, 80_000), (3, 40)), 1500)
    if data.REAL.is_dir():
        add("constrained Taiwan", lambda: data.taiwan(True), 1000)
        add("heavy tails, Polish", data.polish, 2000)
        add("logistic Taiwan", lambda: data.taiwan(False), 1000)
        add("logistic German, 48 columns", data.german, 2000)
        add("poisson Singapore", data.singapore, 2000)
    return found


def own_loss(case, replicates):
    import jax.numpy as jnp

    import jaxreg

    def poisson(eta, y):
        return jnp.exp(eta) - y * eta

    own, built_in = (jaxreg.fit(case.X, case.y, loss=loss) for loss in (poisson, "poisson"))
    seconds, row = timing.ours(lambda: own.bootstrap(replicates).replicates)
    built_in.bootstrap(replicates)
    other = timing.warm(lambda: built_in.bootstrap(replicates).replicates)
    return row | timing.against(seconds, "the built-in", other)


class Judge:
    """Measures refits on a bootstrap's first weights against the exact ones."""

    def __init__(self, case, boot):
        import jaxreg

        count = int(np.clip(2e7 // case.X.size, 5, 25))
        self.case, self.se = case, boot.se.to_numpy()
        if case.chains or case.l1:  # A term that is 0 in every replicate has no spread.
            self.se = jaxreg.fit(case.X, case.y, loss=case.loss).se.to_numpy()
        self.typical = [boot.resample_weights(i) for i in range(max(2, count // 2))]
        self.numbers = np.flatnonzero(boot.status == "ok")[:count]
        self.weights = [boot.resample_weights(i) for i in self.numbers]
        self.exact = [
            jaxreg.fit(case.X, case.y, frequency=w, **case.options()) for w in self.weights
        ]

    def error(self, k, coef):
        """In standard errors; for a quantile, the relative excess of the objective."""
        if self.case.loss != "quantile":
            return np.max(np.abs(coef - self.exact[k].coef.to_numpy()) / self.se)
        residuals = np.abs(self.case.y - coef[0] - self.case.X @ coef[1:])
        return abs(np.average(residuals, weights=self.weights[k]) / 2 / self.exact[k].objective - 1)

    def accepts(self, refit):
        worst, usual = (1e-9, 1e-9) if self.case.loss == "quantile" else (0.01, 0.001)
        errors = []
        for k, weights in enumerate(self.weights):
            with contextlib.suppress(np.linalg.LinAlgError):
                errors.append(self.error(k, refit(weights)))
            if len(errors) <= k or not errors[k] <= worst:
                return False
        return np.median(errors) <= usual


def compare(case, replicates):
    import jaxreg

    fit = jaxreg.fit(case.X, case.y, **case.options())
    seconds, row = timing.ours(lambda: fit.bootstrap(replicates).replicates)
    boot = fit.bootstrap(replicates)
    judge = Judge(case, boot)
    errors = [
        judge.error(k, coef) for k, coef in enumerate(boot.replicates.to_numpy()[judge.numbers])
    ]

    from experiments.benchmark import peers  # after the peak memory has been read

    name, each = fastest_loop(case, fit.coef.to_numpy(), peers.able_to_fit(case), judge)
    row |= timing.against(seconds, name, each * replicates)
    if case.loss in PLAIN and not (case.chains or case.l1):
        tuned = fastest_loop(case, fit.coef.to_numpy(), {"": peers.tuned_loop}, judge, ones=True)
        row["than the tuned loop"] = (
            timing.figure(tuned[1] * replicates / seconds) if tuned else "diverges"
        )
    return row | {"error: worst, median": f"{max(errors):.0e}, {np.median(errors):.0e}"}


def fastest_loop(case, start, candidates, judge, ones=False):
    """The best peer and its time for one replicate, drawing included.

    It starts at the full fit, on columns that were standardised beforehand, with the loosest
    tolerance that is accurate, and with or without the rows that were not drawn.
    """
    centre, scale = case.X.mean(axis=0), case.X.std(axis=0)
    if case.l1:
        scale[:] = 1
    for lags, _ in case.chains:
        scale[lags] = scale[lags].mean()
    back = np.block(
        [[np.ones((1, 1)), -centre / scale], [np.zeros((len(scale), 1)), np.diag(1 / scale)]]
    )
    X, start = (case.X - centre) / scale, np.linalg.solve(back, start)
    X, n, random = np.c_[np.ones(len(X)), X] if ones else X, len(X), np.random.default_rng(0)

    def refit(peer, tolerance, weights, drawn_only=True):
        rows = weights > 0 if drawn_only else slice(None)
        return back @ peer(
            case._replace(X=X[rows], y=case.y[rows]), weights[rows], start, tolerance
        )

    def loop(peer, tolerance, drawn_only):
        for weights in judge.typical:
            np.bincount(random.integers(n, size=n), minlength=n)
            with contextlib.suppress(np.linalg.LinAlgError):  # It may be separated.
                refit(peer, tolerance, weights, drawn_only)

    calls = {}
    for name, peer in candidates.items():
        if tolerance := timing.loosest(
            lambda t, p=peer: judge.accepts(functools.partial(refit, p, t))
        ):
            calls |= {(name, d): functools.partial(loop, peer, tolerance, d) for d in (True, False)}
    if not calls:
        return None
    (name, _), seconds = timing.fastest(calls, is_loop=True)
    return name, seconds / len(judge.typical)
