"""Maps a fit to the saved format and back.

The format's own classes say which fields are copied, so no rename in the package can change a file.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from jaxreg.data.predictors import Predictors, members_of
from jaxreg.data.sample import RowOptions
from jaxreg.errors import ConfigError
from jaxreg.inference.covariance import Covariance
from jaxreg.inference.satterthwaite import Satterthwaite
from jaxreg.inference.statistics import Statistics
from jaxreg.intervals.boundary import Geometry
from jaxreg.io import encoder_conversion, saved_model
from jaxreg.io.saved_inference import (
    SavedBoundary,
    SavedCovariance,
    SavedGeometry,
    SavedInference,
    SavedSatterthwaite,
    SavedStatistics,
    SavedStrength,
    SavedTests,
)
from jaxreg.io.saved_matrices import (
    describe_covariance,
    describe_matrix,
    restore_covariance,
    restore_matrix,
)
from jaxreg.io.saved_model import (
    SavedLoss,
    SavedModel,
    SavedProfile,
    SavedReading,
    SavedRoles,
    SavedShares,
)
from jaxreg.io.saved_values import Part, require
from jaxreg.linalg.matrices import has_entries
from jaxreg.losses import BUILT_IN, Loss, as_loss
from jaxreg.losses.definition import RowFunction
from jaxreg.losses.predictions import trace_mean
from jaxreg.model.bins import Bins, Profile, Shares
from jaxreg.model.fitted import FittedModel
from jaxreg.model.inference import Boundary, ChainTests, Inference, Loaded
from jaxreg.model.predictor import Predictor
from jaxreg.model.stability import profile_of
from jaxreg.model.strengths import TermStrength

Saved = TypeVar("Saved", bound=Part)
Value = TypeVar("Value")


def save(model: FittedModel, path: str | os.PathLike[str]) -> None:
    saved_model.write_model(describe(model), Path(path))


def load(path: str | os.PathLike[str], loss: RowFunction | None) -> FittedModel:
    return restore(saved_model.read_model(Path(path)), Path(path), loss)


def restore(saved: SavedModel, path: Path, loss: RowFunction | None) -> FittedModel:
    """The model that was read from `path`."""
    with saved_model.blaming_damage(path):
        encoder = encoder_conversion.restore_design(saved.predictors)
        response = encoder_conversion.restore_response(saved.response)
        sizes = [(len(labels),) for labels in encoder.absorbed_levels.values()]
        require(sizes == [x.shape for x in saved.effects], "its effects and their levels disagree")
        built_in = _built_in_loss(saved.loss)
    chosen = built_in or _own_loss(saved.loss, loss)
    eta_shape = (len(members_of(encoder)),) * isinstance(encoder, Predictors)
    own = (chosen.n_predictors(len(response.classes or ())),) * chosen.has_several
    if own != eta_shape or list(chosen.predictors) != list(saved.loss.predictors):
        raise ConfigError(f"The loss {chosen!r} does not have the model's predictors.")
    predictor = Predictor(
        encoder=encoder,
        coef=saved.coef,
        loss=chosen,
        mean=trace_mean(chosen, eta_shape),
        response=response,
        columns=_restored(RowOptions, saved.columns),
        effects=tuple(saved.effects),
        null=saved.null,
    )
    profile = None if saved.profile is None else _restore_profile(saved.profile)
    return FittedModel(predictor, _restore_inference(saved.inference), profile)


def describe(model: FittedModel, reading: SavedReading | None = None) -> SavedModel:
    """`reading` says what the cells of a config's data file meant, for `jaxreg predict`."""
    predictor, loss = model.predictor, model.predictor.loss
    described = SavedModel(
        format=saved_model.FORMAT,
        version=saved_model.VERSION,
        terms=predictor.terms,
        coef=predictor.coef,
        loss=SavedLoss(
            name=loss.name,
            arguments=None if loss.arguments is None else dict(loss.arguments),
            has_mean=_has_mean(loss),
            predictors=dict(loss.predictors),
        ),
        predictors=encoder_conversion.describe_design(predictor.encoder),
        response=encoder_conversion.describe_response(predictor.response),
        columns=_described(SavedRoles, predictor.columns),
        reading=reading or SavedReading(),
        effects=list(predictor.effects),
        null=predictor.null,
        inference=_describe_inference(model.inference),
    )
    if (profile := profile_of(model)) is None:
        return described
    return described.model_copy(update={"profile": _describe_profile(profile)})


def _described(part: type[Saved], value: Any, **converted: Any) -> Saved:
    """Each key of the part is the value's attribute of that name, unless it is `converted`."""
    plain = {key: getattr(value, key) for key in part.model_fields if key not in converted}
    return part(**plain, **converted)


def _restored(kind: Callable[..., Value], saved: Part, **converted: Any) -> Value:
    return kind(**(dict(saved) | converted))


def _describe_profile(profile: Profile) -> SavedProfile:
    def one(x: Shares) -> SavedShares:
        return _described(SavedShares, x, edges=x.bins.edges, levels=x.bins.levels)

    columns = {name: one(shares) for name, shares in profile.columns.items()}
    return SavedProfile(score=one(profile.score), columns=columns)


def _restore_profile(saved: SavedProfile) -> Profile:
    def one(x: SavedShares) -> Shares:
        return Shares(Bins(x.edges, x.levels), x.shares, x.size, x.least_size)

    return Profile(one(saved.score), {name: one(x) for name, x in saved.columns.items()})


def _without_unused_levels(inference: Inference) -> Inference:
    """Absorbed effects have no standard errors, so a file needs none of their covariance."""
    covariance, boundary = inference.covariance, inference.boundary
    n_border = covariance.matrix.inner.n_border
    if has_entries(inference.basis[:, n_border:]).any():
        return inference
    if boundary is not None:
        geometry = boundary.geometry
        inverse, matrix = geometry.inverse.of_border(), geometry.covariance.of_border()
        geometry = geometry._replace(inverse=inverse, covariance=matrix, A=geometry.A[:, :n_border])
        boundary = boundary._replace(geometry=geometry)
    return Loaded._make(getattr(inference, name) for name in Loaded._fields)._replace(
        basis=inference.basis[:, :n_border],
        covariance=covariance.of_border(),
        boundary=boundary,
    )


def _describe_inference(inference: Inference) -> SavedInference:
    inference = _without_unused_levels(inference)
    return _described(
        SavedInference,
        inference,
        basis=describe_matrix(inference.basis),
        withheld=[] if inference.shrinks else np.flatnonzero(inference.withheld).tolist(),
        strengths=[_described(SavedStrength, x) for x in inference.strengths],
        covariance=_describe_errors(inference.covariance),
        statistics=_described(SavedStatistics, inference.statistics),
        boundary=inference.boundary and _describe_boundary(inference.boundary),
        tested=inference.tested and _described(SavedTests, inference.tested),
    )


def _restore_inference(saved: SavedInference) -> Loaded:
    statistics = _restored(Statistics, saved.statistics)
    if saved.statistics.outcome_dispersion is None:
        statistics = statistics._replace(outcome_dispersion=statistics.dispersion)
    return _restored(
        Loaded,
        saved,
        basis=restore_matrix(saved.basis),
        withheld=np.isin(np.arange(saved.basis.shape[0]), saved.withheld) | saved.shrinks,
        strengths=[_restored(TermStrength, x) for x in saved.strengths],
        covariance=_restore_errors(saved.covariance),
        statistics=statistics,
        boundary=saved.boundary and _restore_boundary(saved.boundary),
        tested=saved.tested and _restored(ChainTests, saved.tested),
    )


def _converted(convert: Callable[[Any], Any], holder: Any, *names: str) -> dict[str, Any]:
    """These covariance matrices of the holder, by name. One that is None stays so."""
    matrices = {name: getattr(holder, name) for name in names}
    return {name: None if x is None else convert(x) for name, x in matrices.items()}


def _describe_errors(covariance: Covariance) -> SavedCovariance:
    parts = _converted(describe_covariance, covariance, "matrix", "prior")
    if (found := covariance.satterthwaite) is not None:
        own = _converted(describe_covariance, found, "model", "noise")
        parts["satterthwaite"] = _described(SavedSatterthwaite, found, **own)
    return _described(SavedCovariance, covariance, **parts)


def _restore_errors(saved: SavedCovariance) -> Covariance:
    parts = _converted(restore_covariance, saved, "matrix", "prior")
    if (found := saved.satterthwaite) is not None:
        own = _converted(restore_covariance, found, "model", "noise")
        parts["satterthwaite"] = _restored(Satterthwaite, found, **own)
    return _restored(Covariance, saved, **parts)


def _describe_boundary(boundary: Boundary) -> SavedBoundary:
    own = _converted(describe_covariance, boundary.geometry, "inverse", "covariance")
    geometry = _described(SavedGeometry, boundary.geometry, **own)
    return SavedBoundary(geometry=geometry, ranges=boundary.ranges)


def _restore_boundary(saved: SavedBoundary) -> Boundary:
    own = _converted(restore_covariance, saved.geometry, "inverse", "covariance")
    return Boundary(_restored(Geometry, saved.geometry, **own), saved.ranges)


def _has_mean(loss: Loss) -> bool:
    return loss.mean is not None or bool(loss.classes)


def _built_in_loss(saved: SavedLoss) -> Loss | None:
    if saved.arguments is None:
        return None
    loss = BUILT_IN[saved.name](**saved.arguments)
    require(saved.has_mean == _has_mean(loss), "loss.has_mean is wrong for this loss")
    return loss


def _own_loss(saved: SavedLoss, given: RowFunction | None) -> Loss:
    loss = (
        Loss(_absent, saved.name, predictors=saved.predictors) if given is None else as_loss(given)
    )
    if loss.name != saved.name:
        raise ConfigError(f"The model was fitted with the loss {saved.name!r}, not {loss.name!r}.")
    if saved.has_mean != _has_mean(loss):
        raise ConfigError(
            f"The model was fitted with the loss {saved.name!r}, which declares "
            f"{'a' if saved.has_mean else 'no'} mean. A saved model holds no code, so pass "
            "that loss: jaxreg.load(path, loss=...), or --loss FILE:FUNCTION."
        )
    return loss


def _absent(eta: Any, y: Any) -> Any:
    raise ConfigError("This needs the model's own loss: jaxreg.load(path, loss=...).")
