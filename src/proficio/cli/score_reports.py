"""Commands for score reports: score tables, equating, classification accuracy and item maps."""

# ruff: noqa: B008 (the default arguments are frozen dataclasses)

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import proficio as pf
from proficio.cli.model_inputs import get_only_scale, open_study_for_model
from proficio.cli.outputs import check_outputs, print_result
from proficio.cli.parsing import NUMBER_LIST, JsonFlag, split_values
from proficio.cli.study_options import StudyArguments
from proficio.options.scoring import EquatingOptions, ItemMapOptions, ScoreTableOptions
lazy from proficio.cli.scoring import parse_prior

Cuts = Annotated[
    tuple[float, ...] | None,
    NUMBER_LIST,
    Parameter(help="The levels' lower bounds; by default the study's."),
]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class OutputArguments:
    """Where the result goes."""

    out: Path | None = None
    """Also write the table, as .csv, .xlsx, .md, .tex, .docx or .html."""
    json: JsonFlag = False


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class FormArguments(ScoreTableOptions):
    """The forms, and how their raw scores are converted."""

    by: tuple[str, ...] | None = None
    """Variables that define the forms; by default the booklet."""
    form_items: tuple[str, ...] | None = None
    """The items of a single form."""
    prior: tuple[str, ...] = ()
    """The population: MEAN SD on theta, or a model's file from --save."""

    def to_arguments(self) -> dict[str, object]:
        return {
            "method": self.method,
            "by": self.by and split_values(self.by),
            "items": self.form_items and split_values(self.form_items),
        }


def score_table(
    file: Path,
    scale: str | None = None,
    /,
    *,
    cuts: Cuts = None,
    forms: FormArguments = FormArguments(),
    output: OutputArguments = OutputArguments(),
    study: StudyArguments = StudyArguments(),
) -> None:
    """Run `proficio score-table`.

    Args:
        file: An agency file, a study file or a plain table.
        scale: A scale; not needed if there is only one.
    """
    arguments = forms.to_arguments() | {"cuts": cuts}
    _run_report(pf.build_score_table, file, scale, study, output, forms.prior, arguments)


def classification(
    file: Path,
    scale: str | None = None,
    /,
    *,
    cuts: Cuts = None,
    cumulative: bool = False,
    forms: FormArguments = FormArguments(),
    output: OutputArguments = OutputArguments(),
    study: StudyArguments = StudyArguments(),
) -> None:
    """Run `proficio classification`.

    Args:
        file: An agency file, a study file or a plain table.
        scale: A scale; not needed if there is only one.
        cumulative: Evaluate each cut as a decision of its own.
    """
    arguments = forms.to_arguments() | {"cuts": cuts, "cumulative": cumulative}
    function = pf.compute_classification_accuracy
    _run_report(function, file, scale, study, output, forms.prior, arguments)


def equate(
    file: Path,
    scale: str | None = None,
    /,
    *,
    target: tuple[str, ...],
    source: tuple[str, ...] = (),
    by: str | None = None,
    prior: tuple[str, ...] = (),
    options: Annotated[EquatingOptions, Parameter(name="*")] = EquatingOptions(),
    output: OutputArguments = OutputArguments(),
    study: StudyArguments = StudyArguments(),
) -> None:
    """Run `proficio equate`.

    Args:
        file: An agency file, a study file or a plain table.
        scale: A scale; not needed if there is only one.
        target: The form whose raw scores are kept: a booklet's value, or several items.
        source: The form to convert, in the same way; by default every other booklet.
        by: The variable of the booklets.
        prior: The population: MEAN SD on theta, or a model's file from --save.
    """
    arguments = vars(options) | {"target": _parse_form(target), "source": _parse_form(source)}
    _run_report(pf.equate_forms, file, scale, study, output, prior, arguments | {"by": by})


def item_map(
    file: Path,
    scale: str | None = None,
    /,
    *,
    cuts: Cuts = None,
    options: Annotated[ItemMapOptions, Parameter(name="*")] = ItemMapOptions(),
    output: OutputArguments = OutputArguments(),
    study: StudyArguments = StudyArguments(),
) -> None:
    """Run `proficio item-map`.

    Args:
        file: An agency file, a study file or a plain table.
        scale: A scale or composite; not needed if there is only one.
    """
    _run_report(pf.build_item_map, file, scale, study, output, (), vars(options) | {"cuts": cuts})


def _run_report(
    function: Callable[..., pf.Result],
    file: Path,
    scale: str | None,
    study_options: StudyArguments,
    output: OutputArguments,
    prior: tuple[str, ...],
    arguments: dict[str, object],
) -> None:
    check_outputs([file, vars(study_options), list(map(Path, prior))], tables=[output.out])
    # The booklet's variable is not known in advance, so all columns are read.
    study = open_study_for_model(file, study_options, variables=None)
    if prior:
        arguments = arguments | {"prior": parse_prior(prior)}
    result = function(scale or get_only_scale(study), study, **arguments)
    if output.out:
        result.write(output.out)
    print_result(result, as_json=output.json)


def _parse_form(texts: tuple[str, ...]) -> str | tuple[str, ...] | None:
    values = split_values(texts)
    return values[0] if len(values) == 1 else values or None
