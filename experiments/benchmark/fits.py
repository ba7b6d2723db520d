"""Single fits: large ones against the fastest peer, and small ones against statsmodels."""

import functools
import itertools

import numpy as np
import pandas as pd

from experiments.benchmark import data, timing

TRIAL_ROWS = 30_000
LOSSES, HEAVY = ("squared", "logistic", "poisson", "constrained"), "heavy tails, "


def jobs(seed):
    found = {}
    fresh = data.fresh_shape(seed, (100_000, 600_000), (15, 120))
    fixed = (1_000_000, 50), (100_000, 300)
    for label, shapes in {"": fixed, "fresh ": [fresh], HEAVY: fixed}.items():
        for (n, p), loss in itertools.product(shapes, LOSSES):
            job = functools.partial(large, loss, n, p, label == HEAVY)
            found[f"{label}{loss} {n:,} x {p}"] = job
    found["logistic with errors 10,000 x 20"] = functools.partial(small, 10_000, 20, False)
    found["logistic with errors 200 x 4, formula"] = functools.partial(small, 200, 4, True)
    return found


def accurate_calls(case, candidates):
    """Each peer at the loosest tolerance that brings it within 1e-6 standard errors."""
    import jaxreg

    fit, calls, errors = jaxreg.fit(case.X, case.y, **case.options()), {}, []

    def is_accurate(peer, tolerance):
        errors.append(np.max(np.abs(peer(case, None, None, tolerance) - fit.coef) / fit.se))
        return errors[-1] <= 1e-6

    for name, peer in candidates.items():
        # No looser tolerance can be enough, and each try is slow.
        if tolerance := timing.loosest(lambda t, p=peer: t <= 1e-4 and is_accurate(p, t)):
            calls[name] = functools.partial(peer, case, None, None, tolerance)
    return calls, min(errors)


def large(loss, n, p, heavy_tails):
    import jaxreg

    make = data.constrained if loss == "constrained" else functools.partial(data.simulate, loss)
    case = make(n, p, heavy_tails=heavy_tails)
    seconds, row = timing.ours(lambda: jaxreg.fit(case.X, case.y, **case.options()).coef)

    from experiments.benchmark import peers  # after the peak memory has been read

    # A trial on some of the rows rules out the peers that would take minutes on all of them.
    candidates = peers.able_to_fit(case)
    candidates.pop("scikit-learn lbfgs", None)  # On unscaled columns it is never accurate enough.
    trials, _ = accurate_calls(
        case._replace(X=case.X[:TRIAL_ROWS], y=case.y[:TRIAL_ROWS]), candidates
    )
    calls, gap = accurate_calls(
        case, {name: candidates[name] for name in timing.contenders(trials)}
    )
    times = {name: timing.warm(call) for name, call in calls.items()}
    best = min(times, key=times.get)
    return row | timing.against(seconds, best, times[best]) | {"gap to peer, SE": f"{gap:.0e}"}


def small(n, p, from_formula):
    import jaxreg

    X, y, *_ = data.simulate("logistic", n, p)
    frame = pd.DataFrame(X).add_prefix("x")
    given = ("y ~ " + " + ".join(frame), frame.assign(y=y)) if from_formula else (X, y)
    seconds, row = timing.ours(lambda: jaxreg.fit(*given, loss="logistic").se)

    import statsmodels.api as sm

    def peer():
        model = sm.Logit.from_formula(*given) if from_formula else sm.Logit(y, np.c_[np.ones(n), X])
        result = model.fit(disp=0, tol=1e-6)
        return result.params, result.bse

    (coef, se), fit = peer(), jaxreg.fit(*given, loss="logistic")
    gap = np.max(np.abs(fit.coef.to_numpy() - coef) / se)
    found = timing.against(seconds, "statsmodels", timing.whole_machine(peer, False))
    return row | found | {"gap to peer, SE": f"{gap:.0e}"}
