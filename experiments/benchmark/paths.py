"""Cross-validated logistic paths of 50 penalties and 5 folds."""

import functools

import numpy as np

from experiments.benchmark import data, timing

FOLDS = 5


def jobs(seed):
    shapes = (("", (20_000, 100)), ("fresh ", data.fresh_shape(seed, (3000, 40_000), (15, 80))))
    return {
        f"{label}{penalty} {n:,} x {p}": functools.partial(compare, penalty, n, p)
        for label, (n, p) in shapes
        for penalty in ("ridge", "lasso")
    }


def compare(penalty, n, p):
    import jaxreg

    case = data.simulate("logistic", n, p)

    def call():
        return jaxreg.path(case.X, case.y, loss="logistic", penalty=penalty, standardize=True)

    seconds, row = timing.ours(call)
    path, spreads = call(), case.X.std(axis=0)
    exact = np.array([path.fit(alpha).coef[1:] for alpha in path.alphas[::7]])
    se = jaxreg.fit(case.X, case.y, loss="logistic").se.to_numpy()[1:]

    def error(slopes):
        return np.max(np.abs(slopes[::7] - exact) / se)

    from experiments.benchmark import peers  # after the peak memory has been read

    standard = case._replace(X=np.asfortranarray((case.X - case.X.mean(axis=0)) / spreads))
    cases = [standard._replace(**{"l1" if penalty == "lasso" else "l2": a}) for a in path.alphas]

    def warm_started(peer, tolerance):
        found = [None]
        for one in cases:
            found.append(peer(one, None, found[-1], tolerance))
        return np.array(found[1:])[:, 1:] / spreads

    def glum_path(tolerance):
        options = {
            "alpha": list(path.alphas * (1 if penalty == "lasso" else 2)),
            "alpha_search": True,
        }
        options |= {"l1_ratio": float(penalty == "lasso"), "gradient_tol": tolerance}
        model = peers.GeneralizedLinearRegressor(family="binomial", **options)
        return model.fit(standard.X, case.y).coef_path_ / spreads

    runs = {n: functools.partial(warm_started, f) for n, f in peers.able_to_fit(cases[0]).items()}
    calls = {}
    for name, run in (runs | {"glum": glum_path}).items():
        if tolerance := timing.loosest(lambda t, run=run: t <= 1e-4 and error(run(t)) <= 0.01):
            calls[name] = functools.partial(run, tolerance)
    name, whole = timing.fastest(calls, is_loop=True)
    # One path on all the rows is timed. The folds add as many rows as four more.
    row |= timing.against(seconds, name, FOLDS * whole)
    return row | {"worst error, SE": f"{error(path.coef.to_numpy()[:, 1:]):.0e}"}
