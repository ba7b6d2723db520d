"""Maps a fit to the saved format and back. Each field is named, so no rename can change a file."""

import os
from pathlib import Path
from typing import Any

from jaxreg.data.sample import RowOptions
from jaxreg.errors import ConfigError
from jaxreg.inference.covariance import Covariance
from jaxreg.inference.statistics import Statistics
from jaxreg.intervals.boundary import Geometry
from jaxreg.io import saved_encoder, saved_model
from jaxreg.io.saved_model import (
    SavedBoundary,
    SavedCovariance,
    SavedGeometry,
    SavedInference,
    SavedLoss,
    SavedModel,
    SavedReading,
    SavedRoles,
    SavedStatistics,
    SavedTests,
)
from jaxreg.io.saved_values import require
from jaxreg.losses import BUILT_IN, Loss, as_loss
from jaxreg.losses.definition import RowFunction
from jaxreg.losses.tracing import trace_mean
from jaxreg.model.evidence import Boundary, Evidence, Record, Tested
from jaxreg.model.fit import Fit
from jaxreg.model.predictor import Predictor


def save(fit: Fit, path: str | os.PathLike[str]) -> None:
    saved_model.write_model(_describe(fit), Path(path))


def as_json(fit: Fit) -> str:
    return _describe(fit).as_json()


def load(path: str | os.PathLike[str], loss: RowFunction | None = None) -> Fit:
    """Read a saved model. If it was fitted with your own loss that has a mean, pass that `loss`."""
    path = Path(path)
    saved = saved_model.read_model(path)
    with saved_model.blaming_damage(path):
        encoder = saved_encoder.restore_encoder(saved.predictors)
        outcome = saved_encoder.restore_response(saved.response)
        built_in = _built_in_loss(saved.loss)
    chosen = built_in or _own_loss(saved.loss, loss)
    predictor = Predictor(
        encoder=encoder,
        coef=saved.coef,
        loss=chosen,
        mean=trace_mean(chosen),
        outcome=outcome,
        columns=RowOptions(
            weights=saved.columns.weights,
            frequency=saved.columns.frequency,
            offset=saved.columns.offset,
            exposure=saved.columns.exposure,
            cluster=saved.columns.cluster,
        ),
        reading=saved.reading.model_dump(exclude_none=True),
    )
    return Fit(predictor, _restore_inference(saved.inference))


def _describe(fit: Fit) -> SavedModel:
    predictor, loss, columns = fit.predictor, fit.predictor.loss, fit.predictor.columns
    return SavedModel(
        format=saved_model.FORMAT,
        version=saved_model.VERSION,
        terms=predictor.terms,
        coef=predictor.coef,
        loss=SavedLoss(
            name=loss.name,
            arguments=None if loss.arguments is None else dict(loss.arguments),
            has_mean=loss.mean is not None,
        ),
        predictors=saved_encoder.describe_encoder(predictor.encoder),
        response=saved_encoder.describe_response(predictor.outcome),
        columns=SavedRoles(
            weights=columns.weights,
            frequency=columns.frequency,
            offset=columns.offset,
            exposure=columns.exposure,
            cluster=columns.cluster,
        ),
        reading=SavedReading(**predictor.reading),
        inference=_describe_inference(fit.evidence),
    )


def _describe_inference(evidence: Evidence | Record) -> SavedInference:
    covariance, statistics = evidence.covariance, evidence.statistics
    return SavedInference(
        basis=evidence.basis,
        shrinks=evidence.shrinks,
        n_obs=evidence.n_obs,
        df_resid=evidence.df_resid,
        covariance=SavedCovariance(
            matrix=covariance.matrix, df=covariance.df, method=covariance.method
        ),
        statistics=SavedStatistics(
            objective=statistics.objective,
            loglik=statistics.loglik,
            aic=statistics.aic,
            deviance=statistics.deviance,
            null_deviance=statistics.null_deviance,
            r_squared=statistics.r_squared,
            dispersion=statistics.dispersion,
        ),
        active=evidence.active,
        boundary=None if evidence.boundary is None else _describe_boundary(evidence.boundary),
        tested=None if evidence.tested is None else _describe_tests(evidence.tested),
        settings=evidence.settings,
        facts=evidence.facts,
        notes=evidence.notes,
    )


def _restore_inference(saved: SavedInference) -> Record:
    covariance, statistics = saved.covariance, saved.statistics
    return Record(
        basis=saved.basis,
        shrinks=saved.shrinks,
        n_obs=saved.n_obs,
        df_resid=saved.df_resid,
        covariance=Covariance(matrix=covariance.matrix, df=covariance.df, method=covariance.method),
        statistics=Statistics(
            objective=statistics.objective,
            loglik=statistics.loglik,
            aic=statistics.aic,
            deviance=statistics.deviance,
            null_deviance=statistics.null_deviance,
            r_squared=statistics.r_squared,
            dispersion=statistics.dispersion,
        ),
        active=saved.active,
        boundary=None if saved.boundary is None else _restore_boundary(saved.boundary),
        tested=None if saved.tested is None else _restore_tests(saved.tested),
        settings=saved.settings,
        facts=saved.facts,
        notes=saved.notes,
    )


def _describe_boundary(boundary: Boundary) -> SavedBoundary:
    geometry = boundary.geometry
    return SavedBoundary(
        geometry=SavedGeometry(
            inverse=geometry.inverse,
            covariance=geometry.covariance,
            df=geometry.df,
            A=geometry.A,
            slack=geometry.slack,
            multipliers=geometry.multipliers,
            chain=geometry.chain,
        ),
        ranges=boundary.ranges,
    )


def _restore_boundary(saved: SavedBoundary) -> Boundary:
    geometry = saved.geometry
    return Boundary(
        geometry=Geometry(
            inverse=geometry.inverse,
            covariance=geometry.covariance,
            df=geometry.df,
            A=geometry.A,
            slack=geometry.slack,
            multipliers=geometry.multipliers,
            chain=geometry.chain,
        ),
        ranges=saved.ranges,
    )


def _describe_tests(tested: Tested) -> SavedTests:
    return SavedTests(
        chains=tested.chains,
        terms=tested.terms,
        statistics=tested.statistics,
        p_values=tested.p_values,
        free=tested.free,
    )


def _restore_tests(saved: SavedTests) -> Tested:
    return Tested(
        chains=saved.chains,
        terms=saved.terms,
        statistics=saved.statistics,
        p_values=saved.p_values,
        free=saved.free,
    )


def _built_in_loss(saved: SavedLoss) -> Loss | None:
    if saved.arguments is None:
        return None
    loss = BUILT_IN[saved.name](**saved.arguments)
    require(saved.has_mean == (loss.mean is not None), "loss.has_mean is wrong for this loss")
    return loss


def _own_loss(saved: SavedLoss, given: RowFunction | None) -> Loss:
    loss = Loss(_absent, saved.name) if given is None else as_loss(given)
    if loss.name != saved.name:
        raise ConfigError(f"The model was fitted with the loss {saved.name!r}, not {loss.name!r}.")
    if saved.has_mean != (loss.mean is not None):
        raise ConfigError(
            f"The model was fitted with the loss {saved.name!r}, which declares "
            f"{'a' if saved.has_mean else 'no'} mean. A saved model holds no code, so pass "
            "that loss: jaxreg.load(path, loss=...), or --loss FILE:FUNCTION."
        )
    return loss


def _absent(eta: Any, y: Any) -> Any:
    raise ConfigError("This needs the model's own loss: jaxreg.load(path, loss=...).")
