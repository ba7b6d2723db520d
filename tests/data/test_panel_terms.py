import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxreg
from tests.support import quietly, table

PANEL = table().eval("treated = firm % 2")


@quietly
@pytest.mark.parametrize("offset", [1, 2])
def test_a_lag_is_that_of_the_same_firm_in_any_order_of_rows_and_with_years_absent(offset):
    frame = PANEL.sample(frac=0.9, random_state=0)
    earlier = frame[["firm", "year"]].assign(year=frame.year + offset, before=frame.a)
    fit = jaxreg.fit(f"real ~ lag(a, {offset}, by=firm, time=year) | firm", frame)
    assert_allclose(fit.coef, jaxreg.fit("real ~ before | firm", frame.merge(earlier)).coef)
    with pytest.raises(jaxreg.DataError, match="depends on the other rows"):
        fit.predict(frame)


@pytest.mark.parametrize(
    ("formula", "cluster", "message"),
    [
        ("real ~ lag(a) | firm", None, "would run across"),
        ("I(real - lag(real)) ~ a", "firm", "would run across"),
        ("real ~ lag(a, by=firm)", None, "numbers the periods"),
        ("real ~ lag(a, by=band, time=year)", None, "several rows at the time 0"),
    ],
)
def test_a_lag_that_could_take_the_wrong_row_is_refused(formula, cluster, message):
    with pytest.raises(jaxreg.DataError, match=message):
        jaxreg.fit(formula, PANEL, cluster=cluster)


@pytest.mark.parametrize("effects", ["| firm + year", "+ C(firm) + C(year)"])
@pytest.mark.parametrize("term", ["treated:C(year, Treatment(4))", "C(year, Treatment(4)):treated"])
def test_an_event_study_is_relative_to_its_stated_baseline(term, effects):
    dummies = {f"d{year}": PANEL.treated * (PANEL.year == year) for year in range(10) if year != 4}
    by_hand = jaxreg.fit(f"real ~ {' + '.join(dummies)} | firm + year", PANEL.assign(**dummies))
    found = jaxreg.fit(f"real ~ {term} {effects}", PANEL).coef.filter(like="treated")
    assert_allclose(found, np.insert(by_hand.coef.to_numpy(), 4, np.nan))
