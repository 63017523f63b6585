"""`read_ratings`: a study from a table of ratings."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from proficio.codebook import Code, format_code
from proficio.data.column_patterns import expand_column_patterns
from proficio.data.rater_design import (
    CRITERION,
    RATER,
    REPEAT,
    RUBRIC,
    RUBRIC_SEPARATOR,
    TASK,
    index_combinations,
)
from proficio.data.study import Study
from proficio.data.wide_ratings import is_wide_layout, stack_ratings
from proficio.errors import ProficioError, format_values
from proficio.io.options import ColumnRoles, attach_options
from proficio.io.parsing.label_normalization import merge_label_variants
from proficio.io.read import TableSource, read_table
from proficio.irt.item_rows import ItemTable
from proficio.irt.item_table import read_item_table
from proficio.limits import check_limit
from proficio.names import CaseInsensitiveIndex, as_names
from proficio.numerics.arrays import Floats, Ints
from proficio.options.ratings import RatingOptions

_RESERVED_NAMES = ("item", "scale", "model", REPEAT, RUBRIC)
# A wider gap between two scores, in steps of the rubric, suggests a missing code such as 9.
_MAX_GAP = 2
_SCORE_TOLERANCE = 1e-3


def read_ratings(
    data: TableSource,
    *,
    id: str | Sequence[str] = RatingOptions.id,
    rater: str | Sequence[str] | None = RatingOptions.rater,
    scores: str | Sequence[str] = RatingOptions.scores,
    task: str | None = RatingOptions.task,
    facets: str | Sequence[str] = RatingOptions.facets,
    rubric: Sequence[Code] = RatingOptions.rubric,
    missing: Code | Iterable[Code] = RatingOptions.missing,
    encoding: str | None = None,
) -> Study:
    """Read a table of ratings, as a study for `review_raters` and a many-facet model.

    A row may have several ratings. In `rater` and `scores`, `*` then stands for the number of the
    rating and `{task}`, `{rater}` or any other `{facet}` for the level that a column's name spells,
    as in `rater="{task}_Rater*", scores=["{task}_Style*", "{task}_Logic*"]`.

    Args:
        data: A frame or path.
        id: The column, or columns, that identify a student.
        rater: The column that identifies the rater; or one column for each of `scores`; or None
            if the columns of `scores` are named after their raters.
        scores: The column of scores, or one column for each task or criterion.
        task: The column that identifies the task. By default it is `task`, if there is one.
        facets: Further columns that describe a rating, such as the occasion. A column
            `criterion` is one by default.
        rubric: The possible scores from the lowest to the highest, which may be text. By default
            they are the numbers that occur.
        missing: Codes that stand for no score, and for no value of a student variable.
        encoding: The character encoding of a file.

    Returns:
        A study with one row for each student and one item for each combination of facets. The item
        table has the properties `rater`, `task` and `facets`. Several columns of scores are the
        levels of `task` or, beside a column of tasks, of `criterion`. Scores are renumbered from 0,
        and the property `rubric` keeps their labels. Columns that are constant within each student
        are kept, and `notes` names the others.

    Raises:
        ProficioError: If a column is absent, a row lacks its id or a facet, or a score is
            neither in the rubric nor missing.

    Examples:
        >>> import proficio as pf
        >>> long = {"id": [1, 1, 2], "rater": list("ABA"), "style": [1, 2, 3], "logic": [2, 2, 3]}
        >>> study = pf.read_ratings(long, scores=["style", "logic"])
        >>> study.items[["item", "task", "rater"]]
              item   task rater
        0  style_A  style     A
        1  style_B  style     B
        2  logic_A  logic     A
        3  logic_B  logic     B
        >>> study.data["style_A"].tolist()
        [0.0, 2.0]
    """
    raters, facets = as_names(rater), as_names(facets)
    frame, _ = read_table(
        attach_options(data, encoding=encoding),
        "responses",
        identifiers=list(as_names(id)),
        text=[*raters, task or TASK, CRITERION, *facets],
    )
    frame.index, frame.columns = pd.RangeIndex(len(frame)), list(map(str, frame.columns.tolist()))
    if is_wide_layout(raters, as_names(scores)):
        frame, scores, new_facets = stack_ratings(frame, raters, as_names(scores))
        raters, facets = (RATER,), (*facets, *new_facets)
    column_names = frame.columns.tolist()
    names = CaseInsensitiveIndex(column_names, "column")
    keys = [names.find(key) for key in as_names(id)]
    score_columns = [names.find(name) for name in expand_column_patterns(scores, column_names)]
    facet_columns = _find_facet_columns(names, raters[0], task, facets, [*keys, *score_columns])
    if len(score_columns) > 1 and {TASK, CRITERION} <= facet_columns.keys():
        raise ProficioError(
            f"Beside columns of tasks and criteria, scores must be one column; got "
            f"{format_values(score_columns)}."
        )
    used_columns = [*keys, *facet_columns.values(), *score_columns]
    if not (keys and score_columns and len(frame)) or len(set(used_columns)) < len(used_columns):
        raise ProficioError(
            "Ratings need rows, and different columns for id, rater, task, facets and scores; got "
            f"{format_values(used_columns, 12)} with {len(frame):,} rows."
        )
    label_columns = [*keys, *facet_columns.values()]
    is_incomplete = np.any([pd.isna(frame[name].array) for name in label_columns], axis=0)
    if is_incomplete.any():
        raise ProficioError(
            f"Row {format_values(frame.index[is_incomplete].unique() + 1, 5)} of the ratings lacks "
            f"one of {format_values(label_columns)}."
        )
    # Facets are read as text, so that rater 01 stays 01, but they repeat as labels do.
    other_names = [name for name in column_names if name not in facet_columns.values()]
    frame = merge_label_variants(frame.reset_index(drop=True), ColumnRoles(identifiers=other_names))

    score_values = {name: frame[name] for name in score_columns}
    values, labels, notes = _encode_scores(score_values, rubric, missing)
    students, first_rows = index_combinations([frame[key] for key in keys], sort=False)
    facet_values = {name: frame[column] for name, column in facet_columns.items()}
    item_indices, items, item_notes = _index_items(students, facet_values, score_columns)
    if labels != list(map(str, range(len(labels)))):
        items[RUBRIC] = [RUBRIC_SEPARATOR.join(labels)] * len(items["item"])
        notes.insert(0, f"The scores {format_values(labels, 12)} are renumbered from 0.")
    shape = len(items["item"]), len(first_rows)
    check_limit("cells of widened answers", math.prod(shape), "Read each task separately.")
    cells = np.full(shape, np.nan)
    cells[item_indices, students] = values.reshape(item_indices.shape)

    columns = [pd.DataFrame({key: frame[key].array.take(first_rows) for key in keys}, copy=False)]
    notes += item_notes
    if len(used_columns) < len(frame.columns):
        variables, dropped = _collect_variables(frame.drop(columns=used_columns), students, missing)
        columns, notes = [*columns, variables], notes + dropped
    wide = pd.concat([*columns, pd.DataFrame(cells.T, columns=items["item"], copy=False)], axis=1)
    table = read_item_table(
        ItemTable({name: np.array(each, object) for name, each in items.items()})
    )
    return Study(wide, items=table, id=keys[0] if len(keys) == 1 else keys, notes=notes)


def _collect_variables(
    columns: pd.DataFrame, students: Ints, missing: Code | Iterable[Code]
) -> tuple[pd.DataFrame, list[str]]:
    """Return the columns that are constant within each student, and a note on the others."""
    by_student, notes = columns.groupby(students), []
    if varying := list(columns.columns[by_student.nunique().max() > 1]):
        notes.append(
            f"Left out {format_values(varying)}, which differs between the ratings of one "
            "student. Name a facet in facets=."
        )
    variables = by_student.first().drop(columns=varying)
    # The scores are renumbered, so the missing codes must not apply to the whole study.
    if len(variables.columns):
        variables = Study(variables, missing=missing).select_columns(variables.columns)
    return variables, notes


def _find_facet_columns(
    names: CaseInsensitiveIndex,
    rater: str,
    task: str | None,
    facets: Sequence[str],
    other_columns: Sequence[str],
) -> dict[str, str]:
    """Return the table's column for each property of the items."""
    columns = {TASK: names.find(task)} if task else {}
    taken = [*other_columns, *columns.values(), names.find(rater)]
    for name in (TASK, CRITERION):
        if name not in columns and name in names and names.find(name) not in taken:
            columns[name] = names.find(name)
    columns[RATER] = names.find(rater)
    columns |= {name: name for name in map(names.find, facets) if name not in columns.values()}
    if reserved := [name for name in columns if name.lower() in _RESERVED_NAMES]:
        raise ProficioError(
            f"The facet {reserved[0]!r} has the name of a column of the item table. "
            "Pass it as task=, or rename it."
        )
    return columns


def _index_items(
    students: Ints, facets: dict[str, pd.Series], score_columns: list[str]
) -> tuple[Ints, dict[str, list[str]], list[str]]:
    """Return the item of each score, shape (column_count, row_count); the item table; and notes."""
    indices, first_rows = index_combinations(list(facets.values()))
    works, notes = pd.Series(students * len(first_rows) + indices), []
    if not works.is_unique:
        repeats = works.groupby(works).cumcount()
        facets = facets | {REPEAT: repeats + 1}
        indices, first_rows = index_combinations(list(facets.values()))
        notes.append(
            f"{np.count_nonzero(repeats):,} rows repeat the student and facets of an earlier row. "
            f"They are further ratings, numbered by the item property {REPEAT!r}."
        )
    items = {
        name: list(map(format_code, column.array.take(first_rows).tolist())) * len(score_columns)
        for name, column in facets.items()
    }
    if len(score_columns) > 1:
        levels = [name for name in score_columns for _ in first_rows]
        items = {CRITERION if TASK in items else TASK: levels} | items
    prefix = "" if len(items) > 1 else f"{score_columns[0]}_"
    names = [prefix + "_".join(row) for row in zip(*items.values(), strict=True)]
    offsets = len(first_rows) * np.arange(len(score_columns))
    return offsets[:, None] + indices, {"item": names} | items, notes


def _encode_scores(
    scores: dict[str, pd.Series], rubric: Sequence[Code], missing: Code | Iterable[Code]
) -> tuple[Floats, list[str], list[str]]:
    """Return the cells as whole numbers from 0, column after column; their labels; and notes."""
    cells = _concatenate_columns(scores.values())
    is_present = pd.notna(cells)
    if as_names(missing):
        study = Study(scores, missing=missing)
        cells = _concatenate_columns(map(study.column, scores))
    indices, distinct_cells = pd.factorize(cells)
    observed = list(map(_format_score, distinct_cells))
    labels, notes = list(map(_format_score, as_names(rubric))) or _infer_rubric(observed), []
    ranks = {label.casefold(): rank for rank, label in enumerate(labels)}
    if len(ranks) < max(len(labels), 2) or RUBRIC_SEPARATOR in "".join(labels):
        raise ProficioError(
            f"rubric needs at least two different scores without {RUBRIC_SEPARATOR!r}; got "
            f"{format_values(labels, 12)}."
        )
    if unknown := [label for label in observed if label.casefold() not in ranks]:
        raise ProficioError(
            f"The scores {format_values(map(repr, unknown))} are not in the rubric "
            f"({format_values(labels, 12)}). List the codes that are no score in missing=."
        )
    used = [label for label in labels if label.casefold() in set(map(str.casefold, observed))]
    if unused := [label for label in labels if label not in used]:
        notes.append(f"No rating has the score {format_values(unused)}, so it has no category.")
    if missing_count := np.count_nonzero(is_present & (indices < 0)):
        notes.append(f"{missing_count:,} scores have a missing code, and count as not rated.")
    numbers = np.unique([ranks[label.casefold()] for label in observed], return_inverse=True)[1]
    return np.append(numbers, np.nan)[indices], used, notes


def _concatenate_columns(columns: Iterable[pd.Series]) -> np.ndarray:
    arrays = [column.to_numpy() for column in columns]
    is_numeric = all(array.dtype.kind in "iuf" for array in arrays)
    return np.concatenate(arrays, dtype=None if is_numeric else object)


def _format_score(cell: object) -> str:
    """Return a score as text, which is the same for 2, 2.0 and "2,0"."""
    text = str(cell).strip()
    try:
        return f"{float(text.replace(',', '.')):zg}"
    except ValueError:
        return text


def _infer_rubric(observed: list[str]) -> list[str]:
    """Return the equally spaced numbers from the lowest to the highest of `observed`."""
    numbers = pd.to_numeric(np.array(observed, object), errors="coerce").astype(float)
    if not np.isfinite(numbers).all():
        texts = map(repr, np.array(observed, object)[~np.isfinite(numbers)])
        raise ProficioError(
            f"Scores must be numbers; got {format_values(texts)}. List the codes that are no "
            "score in missing=, or all scores from the lowest to the highest in rubric=."
        )
    levels = np.unique(numbers)
    if len(levels) < 2:
        raise ProficioError(
            f"Ratings need at least two finite scores; got {format_values(levels) or 'none'}."
        )
    step = np.diff(levels).min()
    gaps = np.diff(levels) / step
    if np.abs(gaps - gaps.round()).max() > _SCORE_TOLERANCE or gaps.round().max() > _MAX_GAP:
        raise ProficioError(
            f"Scores must be equally spaced categories; got {format_values(levels, 12)}. List the "
            "codes that are no score in missing=, or all scores in rubric=."
        )
    # Unused scores are interpolated, and the others keep their exact values.
    positions = np.r_[0, gaps.round().cumsum()]
    return list(map(_format_score, np.interp(np.arange(positions[-1] + 1), positions, levels)))
