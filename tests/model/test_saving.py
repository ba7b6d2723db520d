import json
from pathlib import Path

import jax.numpy as jnp
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxreg
from tests.support import ABC, table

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
        (lambda text: json.dumps(json.loads(text) | {"version": 2}), "Upgrade jaxreg"),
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
