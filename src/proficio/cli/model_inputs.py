"""Opening the study of a command that needs item responses."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import proficio as pf
from proficio.cli.parsing import split_values
from proficio.cli.study_options import StudyArguments, open_study
from proficio.errors import ProficioError
lazy from proficio.formulas.terms import parse_terms, split_formula, split_random_parts
lazy from proficio.options.models import PopulationOptions


def open_study_for_model(
    file: Path,
    options: StudyArguments,
    *,
    variables: Iterable[str] | None,
    item_columns: Sequence[str] = (),
) -> pf.Study:
    """Open a study that must have items.

    Args:
        file: The command's input.
        options: The command's study options.
        variables: The variables to read from a large agency file, or None for all.
        item_columns: The values of --item-columns.
    """
    if item_columns and options.items:
        raise ProficioError("Name the items with --items or with --item-columns, not both.")
    if file.suffix.lower() == ".toml":
        variables = None  # Otherwise only the file's own `columns` would be read.
    study = open_study(file, options, variables, item_columns=split_values(item_columns))
    if study.items is None:
        raise ProficioError(
            f"{file.name} has no items. Pass their table with --items or, for an agency's file, "
            "--parameters. calibrate also takes --item-columns 'item*'."
        )
    return study


def list_model_variables(formula: str | None, population: PopulationOptions) -> list[str]:
    """Return the variables that the formula's predictors and the population model use."""
    fixed, parts = split_random_parts(split_formula(formula)[1] if formula else "1")
    texts = [fixed, *(text for part in parts for text in part)]
    return [
        *(name for text in filter(None, texts) for name in parse_terms(text).variables),
        *filter(None, [population.group, population.cluster_weight]),
        *split_values(population.cluster + population.cluster_predictors),
    ]


def get_only_scale(study: pf.Study) -> str:
    """Return the study's scale, for a command that was not given one."""
    assert study.items is not None
    scales = study.items["scale"].unique()
    if len(scales) > 1:
        raise ProficioError(f"Name the scale after the file: {', '.join(scales)}.")
    return str(scales[0])
