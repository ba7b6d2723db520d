import contextlib
import json
import random
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxreg
from tests.support import ABC, quietly, table

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("real ~ scale(a) + bs(b, df=5) + poly(c, 2) + cr(w, df=3) - 1", {}),
        ("log(amount) ~ band * center(a) + C(year, contr.sum)", {"loss": "huber"}),
        ("count ~ C(times) + b", {"loss": jaxreg.losses.tweedie(1.2), "exposure": "w"}),
        ("event" + ABC, {"loss": "logistic", "constraints": ["c >= 0", "b >= a"]}),
    ],
)
def test_a_loaded_model_predicts_and_reports_the_same(tmp_path, formula, options):
    fit, new = jaxreg.fit(formula, table(), **options), table()[::-7]
    fit.save(tmp_path / "model.json")
    loaded = jaxreg.load(tmp_path / "model.json")
    assert_array_equal(loaded.predict(new), fit.predict(new))
    assert_allclose(loaded.predict(new), fit.predict()[new.index])
    assert loaded.summary() == fit.summary()
    with pytest.raises(jaxreg.OptionError, match="no training rows"):
        loaded.bootstrap()


def test_a_file_holds_no_training_rows(tmp_path):
    jaxreg.fit("real ~ scale(a) + band", table(n=20_000), weights="w").save(tmp_path / "model.json")
    assert (tmp_path / "model.json").stat().st_size < 4000


def test_format_version_1_still_opens():
    model, rows = jaxreg.load(STORED / "version_1.json"), pd.read_csv(STORED / "version_1.csv")
    assert_allclose(model.predict(rows), rows.expected, 1e-12)
    assert model.summary() + "\n" == (STORED / "version_1.txt").read_text()


@pytest.mark.parametrize("kind", ["levels", "absorbed"])
@quietly
def test_format_version_2_still_opens(kind):
    model = jaxreg.load(STORED / f"version_2_{kind}.json")
    rows = pd.read_csv(STORED / "version_2.csv")
    assert_allclose(model.predict(rows), rows[kind], 1e-8)
    assert_allclose(model.se["a"], rows[f"{kind}_se"], 1e-6)
    assert_allclose(model.df["a"], rows[f"{kind}_df"], 1e-6)


def test_format_version_2_with_several_predictors_still_opens():
    model, rows = (
        jaxreg.load(STORED / "version_2_several.json"),
        pd.read_csv(STORED / "version_2.csv"),
    )
    expected = pd.read_csv(STORED / "version_2_several.csv")
    assert_allclose(model.predict_interval(rows), expected, 1e-8)


def test_an_own_loss_with_a_mean_must_be_passed_again(tmp_path):
    loss = jaxreg.loss(lambda eta, y: jnp.exp(eta) - y * eta, mean=jnp.exp)
    fit = jaxreg.fit("count" + ABC, table(), loss=loss)
    fit.save(tmp_path / "model.json")
    with pytest.raises(jaxreg.ConfigError, match="pass that loss"):
        jaxreg.load(tmp_path / "model.json")
    with pytest.raises(jaxreg.ConfigError, match="not 'poisson'"):
        jaxreg.load(tmp_path / "model.json", loss="poisson")
    assert_allclose(jaxreg.load(tmp_path / "model.json", loss=loss).predict(table()), fit.predict())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace("scale(a)", "open('x', 'w')"), "not allowed"),
        (lambda text: json.dumps(json.loads(text) | {"version": 99}), "Upgrade jaxreg"),
        (lambda text: text[:200], "damaged"),
    ],
)
def test_a_changed_file_is_refused(tmp_path, change, message):
    (tmp_path / "model.json").write_text(change((STORED / "version_1.json").read_text()))
    with pytest.raises(jaxreg.JaxregError, match=message):
        jaxreg.load(tmp_path / "model.json")


def test_saving_never_overwrites_another_kind_of_file(tmp_path):
    (data := tmp_path / "data.csv").write_text("a,b\n")
    with pytest.raises(jaxreg.ConfigError, match="left alone"):
        jaxreg.fit("real ~ a", table()).save(data)
    assert data.read_text() == "a,b\n"


def test_a_loaded_model_is_saved_with_the_values_of_its_version_1_file(tmp_path):
    jaxreg.load(STORED / "version_1.json").save(tmp_path / "model.json")
    written = json.loads((tmp_path / "model.json").read_text())
    expected = json.loads((STORED / "version_1.json").read_text())
    expected["predictors"]["side"]["short_names"] = {}
    expected["predictors"] |= {"text": [], "orders": {}, "rules": 1, "absorbed": None}
    expected |= {"version": 2, "reading": {}, "effects": [], "null": None}
    expected["inference"]["covariance"] |= {"satterthwaite": None, "bias": None, "prior": None}
    expected["inference"] |= {"infinite": None, "withheld": [], "strengths": []}
    expected["loss"]["predictors"] = {}
    expected["response"]["event_by_spelling"] = False
    statistics = expected["inference"]["statistics"]
    statistics["outcome_dispersion"] = statistics["dispersion"]
    assert written == expected


@pytest.mark.parametrize("name", sorted(path.stem for path in STORED.glob("kinds/*.json")))
def test_each_kind_of_version_1_model_still_opens(name):
    model, rows = jaxreg.load(STORED / f"kinds/{name}.json"), table(n=250)[:5]
    new = rows[["a", "b"]].to_numpy() if name == "arrays" else rows
    expected = pd.read_csv(STORED / "kinds/predictions.csv")[name]
    assert_allclose(model.predict(new), expected, 1e-12)
    assert all(term in model.summary() for term in model.terms)


def places(value, path=()):
    """The path to each value in a JSON document, and to the first items only of a long list."""
    items = value.items() if isinstance(value, dict) else ()
    for key, item in enumerate(value[:3]) if isinstance(value, list) else items:
        yield (*path, key)
        yield from places(item, (*path, key))


REMOVED = object()


def changed(path, value, name="version_1.json"):
    document = parent = json.loads((STORED / name).read_text())
    for key in path[:-1]:
        parent = parent[key]
    if value is REMOVED:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    return json.dumps(document)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (("coef", "$array", 1), {"$float": "nan"}, "coef: .*not finite"),
        (("coef", "$array", 1), "0.5", "valid number"),
        (("coef", "shape"), [10**15], "cannot reshape"),
        (("coef", "shape"), [11, 1], "coef has the shape"),
        (("inference", "basis"), {"$array": [], "shape": [0, 10**12]}, "basis has the shape"),
        (("inference", "tested", "terms", 0), [11], "a term that the model lacks"),
        (("inference", "covariance"), REMOVED, "inference.covariance: Field required"),
        (("loss", "name"), "cauchy", "no loss 'cauchy'"),
        (("loss", "arguments"), {"power": 1.5}, "arguments must be"),
        (("loss",), {"name": "tweedie", "arguments": {"power": 9}, "has_mean": True}, "power"),
        (("predictors", "state", "scale(a)"), REMOVED, "has no state"),
        (("predictors", "state", "scale(a)", "center"), REMOVED, "center: Field required"),
        (("predictors", "levels", "band", 0), REMOVED, "factor 'band' disagree"),
        (("predictors", "variables", 0), REMOVED, "'a'"),
        (("reading",), {"decimal": ";"}, "reading.decimal"),
    ],
)
def test_damage_is_named_when_the_file_is_read(tmp_path, path, value, message):
    (tmp_path / "model.json").write_text(changed(path, value))
    with pytest.raises(jaxreg.ConfigError, match=f"is damaged .*{message}"):
        jaxreg.load(tmp_path / "model.json")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name", ["version_1", "version_2_levels", "version_2_absorbed", "version_2_several"]
)
def test_a_mutated_file_is_refused_or_else_works(tmp_path, name):
    text, rows = (STORED / f"{name}.json").read_text(), pd.read_csv(STORED / f"{name[:9]}.csv")
    terms = jaxreg.load(STORED / f"{name}.json").terms
    odd = [REMOVED, None, True, -1, 0, 10**400, 1e300, "", "x", [], [[]], {}, {"$float": "nan"}]
    odd += [{"$array": [1.0], "shape": [1]}, {"$array": [], "shape": [0, 10**12]}]
    draw, paths, file = random.Random(0), list(places(json.loads(text))), tmp_path / "model.json"
    mutants = [changed(draw.choice(paths), draw.choice(odd), f"{name}.json") for _ in range(300)]
    mutants += [text[: draw.randrange(len(text) - 2)] for _ in range(20)]
    n_refused = 0
    for mutant in mutants:
        file.write_text(mutant)
        try:
            model = jaxreg.load(file)
        except jaxreg.ConfigError:
            n_refused += 1
            continue
        assert np.shape(model.conf_int()) == (len(terms), 2)
        assert terms[0] in model.summary()
        with contextlib.suppress(jaxreg.DataError):  # Such as for a column that was renamed.
            assert len(model.predict(rows)) == len(rows)
    assert n_refused > len(mutants) / 2


def test_a_plain_fit_imports_neither_pydantic_nor_formulaic():
    program = (
        "import sys, jaxreg; jaxreg.fit([[1.0], [2.0], [4.0]], [1.0, 3.0, 4.0]).summary();"
        "sys.exit(bool({'pydantic', 'formulaic'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
