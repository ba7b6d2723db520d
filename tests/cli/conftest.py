from typing import NamedTuple

import pytest

from jaxreg import cli
from tests.support import table


class Run(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs the command line in this process, in a new folder that has data.csv."""
    monkeypatch.chdir(tmp_path)
    table().to_csv("data.csv", index=False)
    return lambda *words: Run(cli.main([*map(str, words)]), *capsys.readouterr())


@pytest.fixture
def run(command, tmp_path):
    """Runs a config with the given keys on data.csv. Its results go to results/c."""

    def run_config(keys, *words, formula="real ~ a + b + c", report="false"):
        text = f"data: data.csv\nformula: {formula}\nreport: {report}\n{keys}\n"
        (tmp_path / "c.yaml").write_text(text, encoding="utf-8")
        return command("run", "c.yaml", *words)

    return run_config
