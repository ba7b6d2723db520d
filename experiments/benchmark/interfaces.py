"""What the other sections leave out, through each way that users call it. There are no peers."""

import functools
import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.benchmark import after_fit, data, timing

SCHEMES = ("pairs", "stratified", "cluster", "bayesian", "poisson", "moving_block")
SCHEMES += ("stationary_block", "residual", "wild", "wild_cluster")
OTHER = "Belgian tariff or as named, s (first call)"
EXCEL_SHARE = 10
"""A workbook has one row in so many, since writing it takes far longer than reading it."""


def sizes(seed):
    small = data.fresh_shape(seed, (500, 1000), (1, 1))[0]
    return small, 100 * small


def all_calls(inputs):
    return fitting_calls(inputs) | bootstrap_calls(inputs) | command_calls(inputs)


def jobs(seed):
    found = {name: functools.partial(measure, name, sizes(seed)) for name in all_calls(None)}
    found |= {name: functools.partial(ask, name, sizes(seed)) for name in after_fit.QUESTIONS}
    return found | {name: functools.partial(on_own_table, name) for name in after_fit.OF_OWN_TABLES}


def calls(seed):
    return {
        f"{name}, {n:,} rows": lambda name=name, n=n: all_calls(shared_inputs(n))[name]
        for n in sizes(seed)
        for name in all_calls(None)
    }


def timed(call):
    """A call that takes over a second is made only twice, to keep the section short."""
    first = timing.once(call)
    second = timing.once(call)
    return f"{second if second > 1 else timing.warm(call, 0.1):.2g} ({first:.2g})"


def measure(name, sizes):
    found = {}
    for n in sizes:
        inputs = Inputs(n)
        if name in command_calls(None):  # Writing the files is no part of the first call.
            getattr(inputs, "workbook" if "Excel" in name else "files")
        found[f"{n:,} rows, s (first call)"] = timed(all_calls(inputs)[name])
    return found


def ask(name, sizes):
    """Of a logistic fit with a factor, and then of the Belgian tariff."""
    models = {f"{n:,} rows, s (first call)": Inputs(n).model for n in sizes}
    if data.REAL.is_dir():
        models[OTHER] = after_fit.belgian("logistic" if name == "scorecard" else "poisson")
    return {column: timed(after_fit.QUESTIONS[name](model)) for column, model in models.items()}


def on_own_table(name):
    return {OTHER: timed(after_fit.OF_OWN_TABLES[name]())}


def run_command(folder, *words):
    """Run `jaxreg` in a folder, with its results and its compiled programs kept there too."""
    out = ["--out", Path(tempfile.mkdtemp(dir=folder), "out")]
    environment = os.environ | {"XDG_CACHE_HOME": str(folder)}
    options = {"cwd": folder, "env": environment, "check": True, "stdout": subprocess.DEVNULL}
    subprocess.run([sys.executable, "-W", "ignore", "-m", "jaxreg", *words, *out], **options)


class Inputs:
    """A table of 12 numeric columns, a factor of 20 levels, 50 clusters and two responses."""

    def __init__(self, n):
        self.X, self.y, *_ = data.simulate("logistic", n, 12)
        self.temporary = tempfile.TemporaryDirectory()
        self.folder, random = Path(self.temporary.name), np.random.default_rng(0)
        self.frame = pd.DataFrame(self.X).add_prefix("x")
        self.terms = " + ".join(self.frame)
        self.frame = self.frame.assign(
            y=self.y,
            amount=self.X[:, 0] / self.X[:, 0].std() + random.standard_normal(n),
            region=[f"r{k}" for k in random.integers(20, size=n)],
            branch=random.integers(min(300, n // 100), size=n),
            firm=random.integers(50, size=n),
        )

    def fit(self, more="", response="y", **options):
        import jaxreg

        loss = "logistic" if response == "y" else "squared"
        return jaxreg.fit(f"{response} ~ {self.terms}{more}", self.frame, loss=loss, **options)

    @property
    def model(self):
        return after_fit.Model(f"y ~ {self.terms} + region", self.frame, loss="logistic")

    @functools.cached_property
    def linear(self):
        return self.fit(response="amount")

    @functools.cached_property
    def logistic(self):
        return self.fit(" + region")

    @functools.cached_property
    def boot(self):
        return self.fit().bootstrap()

    @functools.cached_property
    def files(self):
        self.frame.to_csv(self.folder / "data.csv", index=False)
        self.frame.to_csv(self.folder / "comma.csv", index=False, sep=";", decimal=",")
        self.frame.to_parquet(self.folder / "data.parquet")
        self.logistic.save(self.folder / "model.json")
        config = f"data: data.csv\nformula: y ~ {self.terms}\nloss: logistic\nbootstrap: 2000\n"
        (self.folder / "config.yaml").write_text(config)
        return self.folder

    @functools.cached_property
    def workbook(self):
        self.frame[::EXCEL_SHARE].to_excel(path := self.folder / "data.xlsx", index=False)
        return path


shared_inputs = functools.cache(Inputs)


def fitting_calls(d):
    import jaxreg

    def estimator():
        from jaxreg.sklearn import Classifier

        return Classifier().fit(d.X, d.y).predict_proba(d.X)

    def regressor():
        from jaxreg.sklearn import Regressor

        return Regressor().fit(d.frame.iloc[:, :12], d.frame.amount).predict(d.frame.iloc[:, :12])

    chains = [jaxreg.decaying(f"x{{{j}..{j + 3}}}") for j in (0, 4, 8)]
    return {
        "fit from arrays": lambda: jaxreg.fit(d.X, d.y, loss="logistic").se,
        "fit from a formula with a factor, summary": lambda: d.fit(" + region").summary(),
        "fit with up to 300 dummy columns": lambda: d.fit(" + C(branch)").se,
        "scikit-learn fit and predict": estimator,
        "scikit-learn regressor on a frame": regressor,
        "HC3 errors": lambda: d.fit(cov_type="HC3").se,
        "two-way clustered errors": lambda: d.fit(cluster=["firm", "region"]).se,
        "constrained fit and intervals": lambda: d.fit(constraints=chains).conf_int(),
        "predict from a formula": lambda: d.logistic.predict(d.frame),
    }


def bootstrap_calls(d):
    def resample(scheme):
        groups = {"cluster": "firm"} if "cluster" in scheme else {}
        groups |= {"strata": "region"} if scheme == "stratified" else {}
        return d.linear.bootstrap(scheme=scheme, **groups).se

    def interval(method):
        return d.boot.conf_int(method=method)

    calls = {f"2,000 replicates, {name}": functools.partial(resample, name) for name in SCHEMES}
    calls["2,000 replicates, logistic with a factor"] = lambda: d.logistic.bootstrap().se
    for name in ("auto", "bca", "studentized"):
        calls[f"{name} interval"] = functools.partial(interval, name)
    calls["interval of a function"] = lambda: d.boot.interval(lambda coef: coef.x0 / coef.x1)
    return calls | {"intervals for 500 predictions": lambda: d.boot.predict(d.frame[:500])}


def command_calls(d):
    def read(path):
        if importlib.util.find_spec("jaxreg.io"):
            from jaxreg.io.keys import Reading
            from jaxreg.io.reading import read_table
        else:  # Version 0.1.0, for --against.
            from jaxreg.experiment.reading import read_table
            from jaxreg.experiment.schema import Reading

        return read_table(path, Reading())

    return {
        "read CSV": lambda: read(d.files / "data.csv"),
        "read CSV with decimal commas": lambda: read(d.files / "comma.csv"),
        "read Parquet": lambda: read(d.files / "data.parquet"),
        "read a tenth of the rows from Excel": lambda: read(d.workbook),
        "jaxreg run, with the report": lambda: run_command(d.files, "run", "config.yaml"),
        "jaxreg run, without": lambda: run_command(
            d.files, "run", "config.yaml", "--set", "report=false"
        ),
        "jaxreg predict": lambda: run_command(d.files, "predict", "model.json", "data.csv"),
    }
