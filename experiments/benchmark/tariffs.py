"""One Poisson fit with factors: from text columns, from categoricals, and by `jaxreg run`."""

import functools
import tempfile
from pathlib import Path

import pandas as pd

from experiments.benchmark import exact, factor_data, timing
from experiments.benchmark.interfaces import run_command


def jobs(seed):
    makers = factor_data.tariffs(seed)
    return {name: functools.partial(compare, make) for name, make in makers.items()}


def compare(make):
    tariff = make()
    text = tariff.as_text()
    from_text = timing.Kept(lambda: tariff.fit(text).coef)
    from_codes = timing.Kept(lambda: tariff.fit().coef)
    text_seconds, row = timing.ours(from_text)
    seconds = timing.warm(from_codes, 0.3)
    command_seconds, from_command = by_command(tariff, text)

    from experiments.benchmark import factor_peers  # after the peak memory has been read

    truth = exact.ExactTariff(tariff)
    error = functools.partial(exact.gap, expected=truth.coef, se=truth.se)
    found = (from_text.result, from_codes.result, from_command)
    peer, peer_seconds = timing.race(
        factor_peers.fitters(tariff), lambda coef: error(coef) <= 1e-6, loosest=1e-5
    )
    # The peers need categoricals, so for text they also pay for making them.
    coding = timing.warm(lambda: text.astype(dict.fromkeys(tariff.factors, "category")), 0)
    return {
        "columns": len(tariff.terms),
        **{f"text: {name}": value for name, value in row.items()},
        "text: times faster": timing.figure((peer_seconds + coding) / text_seconds),
        "categoricals: warm s": timing.figure(seconds),
        **timing.against(seconds, peer, peer_seconds),
        "jaxreg run s": timing.figure(command_seconds),
        "error, SE": f"{max(error(coef[tariff.terms]) for coef in found):.0e}",
    }


def by_command(tariff, text):
    """The time of a whole process that reads Parquet and writes results, and its coefficients."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        text.to_parquet(folder / "tariff.parquet")
        (folder / "tariff.yaml").write_text(
            f"data: tariff.parquet\nformula: {tariff.formula}\n"
            "loss: poisson\nexposure: exposure\nreport: false\n"
        )
        seconds = timing.warm(lambda: run_command(folder, "run", "tariff.yaml"))
        table = pd.read_csv(next(folder.rglob("coefficients.csv")), index_col="term")
    return seconds, table.estimate
