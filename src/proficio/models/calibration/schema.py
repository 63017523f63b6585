"""The schema of a saved calibration, which adds settings, notes and tables to that of a fit.

The string keys below are the file format. They stay as they are when an attribute is renamed.
"""

from copy import copy
from dataclasses import replace
from functools import partial

from proficio.io.atomic import PathLike
from proficio.irt.item_rows import ItemTable
from proficio.irt.priors import Priors
from proficio.models.calibration.calibrated_model import CalibratedModel
from proficio.models.calibration.settings import CalibrationSettings, FixedTerms
from proficio.models.calibration.ties import Tie
from proficio.models.calibration.uncertainty import ItemInference
from proficio.models.serialization.archive import JsonObject, ModelArchive, write_archive
from proficio.models.serialization.fit_schema import (
    decode_fit,
    decode_grid,
    encode_fit,
    encode_grid,
)


def save_calibration(path: PathLike, model: CalibratedModel) -> None:
    """Write a calibration to `path`."""
    inference = model.inference
    archive = replace(
        encode_fit(model.fitted_model),
        calibration={"options": _encode_settings(model.settings), "notes": model.notes},
        tables={
            "decisions": model.decisions,
            "errors.items": inference.standard_errors.frame,
            "errors.dif": inference.dif,
            "errors.predictors": inference.predictors,
            "errors.predictor_covariance": inference.predictor_covariance,
        },
    )
    write_archive(path, archive)


def decode_calibration(archive: ModelArchive, path: PathLike) -> CalibratedModel:
    """Return the calibration that `save_calibration` wrote. `path` is for messages."""
    document, tables = archive.calibration, archive.tables
    assert document is not None
    inference = ItemInference(
        standard_errors=ItemTable.from_frame(tables["errors.items"]),
        dif=tables["errors.dif"],
        predictors=tables["errors.predictors"],
        predictor_covariance=tables["errors.predictor_covariance"],
    )
    return CalibratedModel(
        fitted_model=decode_fit(archive, path),
        settings=_decode_settings(document["options"]),
        decisions=tables["decisions"],
        notes=tuple(document["notes"]),
        compute_inference=partial(copy, inference),  # a lambda could not be pickled
    )


def _encode_settings(settings: CalibrationSettings) -> JsonObject:
    priors, grid = settings.priors, settings.grid
    return {
        "model": settings.model,
        "D": settings.D,
        "difficulty": settings.difficulty,
        "dif": settings.dif,
        "dif_items": settings.dif_items,
        "priors": None if priors is None else {"a": priors.a, "c": priors.c},
        "misfit": settings.misfit,
        "threshold": settings.threshold,
        "variance": settings.variance,
        "grid": None if grid is None else encode_grid(grid),
        "max_iterations": settings.max_iterations,
        "no_dif": settings.unshifted_item,
        "steps": settings.steps,
        "ties": [
            {"parameter": tie.parameter, "column": tie.column, "members": tie.members}
            for tie in settings.ties
        ],
        "fixed_moments": settings.fixed_terms.moments,
        "fixed_coefficients": settings.fixed_terms.coefficients,
        "testlet": settings.testlet,
        "testlet_model": settings.testlet_model,
    }


def _decode_settings(document: JsonObject) -> CalibrationSettings:
    dif_items, priors, grid = document["dif_items"], document["priors"], document["grid"]
    return CalibrationSettings(
        model=document["model"],
        D=document["D"],
        difficulty=document["difficulty"],
        dif=document["dif"],
        dif_items=None if dif_items is None else tuple(dif_items),
        priors=None if priors is None else Priors(a=priors["a"], c=priors["c"]),
        misfit=document["misfit"],
        threshold=document["threshold"],
        variance=document["variance"],
        grid=None if grid is None else decode_grid(grid),
        max_iterations=document["max_iterations"],
        unshifted_item=document["no_dif"],
        steps=document.get("steps"),
        ties=tuple(
            Tie(tie["parameter"], tie["column"], tuple(tie["members"]))
            for tie in document.get("ties", ())
        ),
        fixed_terms=FixedTerms(
            moments=tuple(map(tuple, document.get("fixed_moments", ()))),
            coefficients=tuple(map(tuple, document.get("fixed_coefficients", ()))),
        ),
        testlet=document.get("testlet"),
        testlet_model=document.get("testlet_model", "testlet"),
    )
