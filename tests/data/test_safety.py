"""Text from a config or a saved model runs no code, whatever it says."""

import builtins
import contextlib
import json
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxreg
from jaxreg.data.formula.expression import parse_expression
from jaxreg.data.response import Coding
from jaxreg.data.sample import ConfigFormula, RowOptions, read_sample
from tests.support import quietly, table

PIECES = [
    *"()[]{}`'\"#\\\n ,.:+-*/^~|&%=<>@;",
    *("**", "==", "'''", "f'{", "\0", "µ", "0", "1", "2.5", "9" * 12, "a", "b", "band", "`a`"),
    *("I(", "C(", "Q(", "log(", "bs(", "poly(", "scale(", "where(", "np.", "contr.", "df="),
    *("lambda", " for ", " in ", " if ", "yield", "out=", "_state=", ".__class__", "__import__"),
    *("trap()", "trap", "open(", "eval(", ".to_csv(", "np.load("),
]
TERMS = ["I(a * 2 + b)", "C(band, Treatment('mid'))", "bs(`a`, df=4)", "where(a > 3, log(w), 0)"]
CALLS = []


def trap(*args, **keywords):
    CALLS.append(args)
    return 1


def mutated(draw):
    text = draw.choice(TERMS)
    for _ in range(draw.choice([1, 1, 2, 3])):
        at = draw.randrange(len(text) + 1)
        text = text[:at] + draw.choice(PIECES) + text[at + draw.choice([0, 0, 1, 3]) :]
    return text


def sample_of(formula, frame):
    return read_sample(formula, frame, Coding("squared", (-np.inf, np.inf), False), 1, RowOptions())


@contextlib.contextmanager
def watching_for_code(monkeypatch):
    with monkeypatch.context() as patch:
        for name in ("eval", "trap"):
            patch.setattr(builtins, name, trap, raising=False)
        yield
    assert not CALLS


@pytest.mark.filterwarnings("ignore")
def test_a_fuzzed_config_formula_gives_a_design_or_a_data_error(monkeypatch):
    draw, frame, n_built = random.Random(0), table(n=30), 0
    sample_of("real ~ " + " + ".join(TERMS), frame)  # Imports may use eval.
    with watching_for_code(monkeypatch):
        for _ in range(3000):
            try:
                sample = sample_of(ConfigFormula(f"real ~ {mutated(draw)}"), frame)
            except jaxreg.DataError:
                continue
            n_built += 1
            again = sample.encoder.encode(frame[sample.rows.used]).X
            assert_allclose(again.dense(), sample.X.dense())
    assert 30 < n_built < 1000


@pytest.mark.filterwarnings("ignore")
def test_a_fuzzed_saved_term_predicts_or_is_refused(tmp_path, monkeypatch):
    draw, frame, file = random.Random(1), table(), tmp_path / "model.json"
    jaxreg.fit("real ~ " + " + ".join(TERMS), frame).save(file)
    text, terms, n_loaded = file.read_text(), [x.replace("`", "") for x in TERMS], 0
    jaxreg.load(file)
    with watching_for_code(monkeypatch):
        for _ in range(300):
            file.write_text(text.replace(draw.choice(terms), json.dumps(mutated(draw))[1:-1]))
            with contextlib.suppress(jaxreg.ConfigError, jaxreg.DataError):
                assert len(jaxreg.load(file).predict(frame)) == len(frame)
                n_loaded += 1
    assert 0 < n_loaded < 150


@pytest.mark.filterwarnings("ignore")
def test_the_name_of_an_expression_parses_to_the_same_expression():
    draw, columns, n_parsed = random.Random(2), {"a", "b", "w", "band", "µ", "yield", "lambda"}, 0
    for _ in range(3000):
        try:
            first = parse_expression(mutated(draw), columns)
        except jaxreg.DataError:
            continue
        second, n_parsed = parse_expression(first.text, columns), n_parsed + 1
        assert (second.text, second.names("column")) == (first.text, first.names("column"))
    assert n_parsed > 300


@quietly
@pytest.mark.parametrize(
    "term",
    [
        *(
            "I(a + trap())",
            "I(a #`'`'`\n+ trap() #`\n)",
            "I(a.__class__)",
            "I([trap() for _ in a])",
        ),
        *("I(f'{trap()}')", "log(a, out=b)", "scale(a, _state=[])", "C(a, trap)", "I(*[a])"),
        *("np.load('a')", "bs(a, 4, None, 4000)", "maximum(a, [1, 2])", "I(a + CALLS)"),
    ],
)
def test_code_is_refused_in_a_config_and_in_a_saved_model(tmp_path, term):
    with pytest.raises(jaxreg.DataError, match=r"not allowed|not a valid|no column"):
        jaxreg.fit(ConfigFormula(f"real ~ {term}"), table())
    jaxreg.fit("real ~ I(a * 2)", table()).save(file := tmp_path / "model.json")
    file.write_text(file.read_text().replace("I(a * 2)", json.dumps(term)[1:-1]))
    with pytest.raises(jaxreg.ConfigError, match=r"not allowed|not a valid|no column"):
        jaxreg.load(file)
    assert not CALLS
