"""One assessment as a value: student rows, items, reporting scales, design and plausible values."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from types import EllipsisType
from typing import Any, Unpack, cast, override

import numpy as np
import pandas as pd

from proficio.codebook import Code, Variable
from proficio.data.internals import StudyInternals
from proficio.data.senate_weights import SENATE_TOTAL, build_senate_weights
from proficio.errors import ProficioError
from proficio.io.atomic import PathLike
from proficio.io.numeric_columns import convert_to_floats
from proficio.io.options import attach_options
from proficio.io.read import TableSource
from proficio.irt.item_rows import ItemTable
from proficio.names import CaseInsensitiveIndex, as_tuple
from proficio.numerics.arrays import Floats
from proficio.survey.design import Design
lazy from proficio.data.assignment import build_assignment, format_recoding, refresh_definitions
lazy from proficio.data.cache import StudyCache
lazy from proficio.data.derivation import ColumnSource
lazy from proficio.data.evaluation import StudyEvaluator
lazy from proficio.data.join import join_columns
lazy from proficio.data.join_keys import read_joined_table
lazy from proficio.data.parts import (
    StudyChanges,
    StudyParts,
    create_parts,
    update_parts,
)
lazy from proficio.data.search import search_variables
lazy from proficio.data.storage import read_parts, write_parts
lazy from proficio.data.subsetting import build_subset, check_writable
lazy from proficio.formulas.expressions import quote_name
lazy from proficio.formulas.syntax import parse_study_call
lazy from proficio.formulas.values import convert_to_numbers, read_variable
lazy from proficio.irt.cuts import Bounds


class Study(StudyInternals["Study"]):
    """Student rows with what is needed to model and analyse them. A study never changes.

    Args:
        data: A pandas or polars frame, a dict of columns, or a path. It has one row per student
            and one column per item, with scores 0..k, empty for not presented, and a fraction for
            fractional credit. A file from `write` supplies every part that is not given.
        items: The item table as a frame or path, or a list of item columns to calibrate.
        scales: A frame or path with `scale, location, multiplier` and optionally `weight`.
        design: The sample design. Without one, rows count equally and are independent.
        plausible: The PV columns of each scale. Here and in `items` and `imputed`, a name may have
            the wildcards `*` and `?`.
        imputed: The columns that hold each variable's multiple imputations. Analyses pool over
            them, and pair imputation m with PV m.
        metrics: The name of the metric that each scale's PVs are on. Results on different metrics
            are never compared.
        missing: Values that count as missing in any covariate, item or main weight.
        id: The column, or columns, that identify a student.
        cuts: For each scale, the lower bound of each achievement level by its name.
        codebook: Labels and missing values, by variable.
        name: What the study is, for headings.
        notes: What a reader did or left out, and anything else that users should know.
        encoding: The text encoding of the files, if it is not UTF-8.

    Raises:
        ProficioError: If a part is invalid, names an unknown column, or ids repeat.

    Examples:
        >>> import proficio as pf
        >>> data = {"age": [15, 16, 99], "pv1": [480, 520, 500], "pv2": [490, 510, 505]}
        >>> study = pf.Study(data, plausible={"math": ["pv1", "pv2"]}, missing=[99])
        >>> study.column("age").tolist()
        [15.0, 16.0, nan]
        >>> len(study.subset("age > 15"))
        1
    """

    __slots__ = ()

    def __init__(
        self,
        data: TableSource,
        *,
        items: TableSource | Sequence[str] | ItemTable | None = None,
        scales: TableSource | None = None,
        design: Design | None = None,
        plausible: Mapping[str, Sequence[str]] | None = None,
        imputed: Mapping[str, Sequence[str]] | None = None,
        metrics: Mapping[str, str] | None = None,
        missing: Code | Iterable[Code] = (),
        id: str | Sequence[str] | None = None,
        cuts: Mapping[str, Bounds] | None = None,
        codebook: Mapping[str, Variable] | None = None,
        name: str = "",
        notes: Iterable[str] = (),
        encoding: str | None = None,
    ) -> None:
        arguments = {
            "items": attach_options(items, encoding=encoding),
            "scales": attach_options(scales, encoding=encoding),
            "design": design,
            "plausible": plausible,
            "imputed": imputed,
            "metrics": metrics,
            "missing": as_tuple(missing) or None,
            "id": id,
            "cuts": cuts,
            "codebook": codebook,
            "name": name or None,
            "notes": notes,
        }
        changes = cast(StudyChanges, {k: part for k, part in arguments.items() if part is not None})
        if isinstance(data, str | os.PathLike):
            self._parts = read_parts(attach_options(data, encoding=encoding), changes)
        else:
            self._parts = create_parts(data, changes)
        self._cache = StudyCache()

    def replace(self, **parts: Unpack[StudyChanges]) -> Study:
        """Return a study with some parts changed.

        Args:
            **parts: Any arguments of `Study`, such as `design=` or `items=`, or `prior=None`.

        Returns:
            The changed study.

        Raises:
            ProficioError: If a part is unknown or invalid.
        """
        study = self._from_parts(update_parts(self._parts, parts))
        if "design" in parts and "data" not in parts and study.definitions.variables:
            return study.replace(data=refresh_definitions(study, study._parts))
        return study

    def values(self, scale: str) -> Floats:
        """Return the PVs of a scale.

        Args:
            scale: The scale's name, in any letter case.

        Returns:
            An array of shape (row_count, draw_count), with NaN for students who have no PVs.

        Raises:
            ProficioError: If the study has no PVs for `scale`.
        """
        if not self.plausible:
            raise ProficioError(
                f"The study has no plausible values for {scale!r}. Name their columns with "
                "Study(plausible=...), or draw them with latent_regression(...).draw()."
            )
        columns = self.plausible[CaseInsensitiveIndex(self.plausible, "scale").find(scale)]
        return np.stack(
            [convert_to_floats(self._parts.data[name], f"PV {name!r}") for name in columns]
        ).T

    def column(self, name: str, *, keep_missing: bool = False) -> pd.Series:
        """Return a variable, with the values that count as missing emptied.

        Args:
            name: The variable's name, in any letter case.
            keep_missing: Keep the missing codes and labels as they are stored.

        Returns:
            The variable's values.

        Raises:
            ProficioError: If `name` is unknown, or is a scale with PVs.
        """
        if name not in self.variables and self.find_scale(name):
            raise ProficioError(
                f"{name!r} is a scale with plausible values, not one column. Use it in a "
                "statistic or in pf.regress, which repeat the analysis for each value."
            )
        if name not in self.variables and (parse_study_call(name) or self._find_definition(name)):
            return StudyEvaluator(self).evaluate_column(quote_name(name))[0].rename(name)
        column = self._parts.data[self.variables.find(name)]
        return column if keep_missing else self._parts.mask_column(column)

    def codes(self, name: str) -> pd.Series:
        """Return a labelled variable as its numeric codes, and any other variable as it is.

        Args:
            name: The variable's name, in any letter case.

        Returns:
            The codes, with NaN for missing values.

        Raises:
            ProficioError: If `name` is unknown, or its levels have no codes.
        """
        column = self.column(name)
        if not isinstance(column.dtype, pd.CategoricalDtype):
            return column
        numbers = convert_to_numbers(read_variable(self, name)).values
        return pd.Series(numbers, column.index, name=column.name)

    def subset(self, expression: ColumnSource) -> Study:
        """Return the rows where a condition is true. Variances still use the whole design.

        Args:
            expression: An expression such as `"dsex == 'Female'"`, a mask, or a function of
                `data` that returns a mask. Each analysis recomputes a condition on scales,
                imputed variables, `ntile` or `group_mean` for every PV and replicate.

        Returns:
            The study with those rows.

        Raises:
            ProficioError: If the condition is invalid, or no row satisfies it.
        """
        changes, condition, mask = build_subset(expression, self, self._parts)
        subset = self.replace(**changes)
        # Equal subsets of one study are equal in every part, so they can share computed values.
        key = (condition, np.packbits(mask).tobytes())
        subset._cache = self._cache.get_or_compute(key, StudyCache)
        return subset

    def assign(self, **columns: ColumnSource) -> Study:
        """Add or replace variables, in order.

        Args:
            **columns: For each name, an expression, values, or a function of `data`. Each analysis
                recomputes an expression of scales, `ntile` or `group_mean`.

        Returns:
            The study with those variables.

        Raises:
            ProficioError: If an expression is invalid, or the values do not match the rows.
        """
        study = self
        for name, value in columns.items():
            study = study.replace(**build_assignment(name, value, study, study._parts))
        return study

    def recode(
        self,
        name: str,
        mapping: Mapping[Any, Any],
        *,
        into: str | None = None,
        default: str | float | EllipsisType | None = ...,
    ) -> Study:
        """Give a variable new values by a mapping, as the expression function `recode` does.

        Args:
            name: The variable.
            mapping: The new value for each label or code, or for a tuple of them. None stands for
                a missing value on either side. Text becomes levels, in the mapping's order.
            into: The name of the result; by default it replaces the variable.
            default: The new value of all others. Without it they are kept, if they have the type
                of the new values.

        Returns:
            The study with the recoded variable.

        Raises:
            ProficioError: If a key is not a level of the variable, or a value has no new one.

        Examples:
            >>> import proficio as pf
            >>> study = pf.Study({"books": [1, 2, 3, 4]})
            >>> study.recode("books", {(1, 2): "few", (3, 4): "many"}).column("books").tolist()
            ['few', 'few', 'many', 'many']
        """
        return self.assign(**{into or name: format_recoding(name, mapping, default)})

    def apply_senate_weights(
        self, by: str | Sequence[str] | None = None, *, total: float = SENATE_TOTAL
    ) -> Study:
        """Scale the weights so that groups, such as countries, count equally in pooled statistics.

        Each group's main and replicate weights are multiplied by one factor, so that statistics
        within a group do not change.

        Args:
            by: The variables that define the groups; by default the design's `sample`.
            total: The sum of each group's main weights.

        Returns:
            The study with the scaled weights in its weight columns.

        Raises:
            ProficioError: If there are no groups, or a row with a weight has no group.

        Examples:
            >>> import proficio as pf
            >>> study = pf.Study({"country": ["A", "A", "B"], "score": [1, 3, 8]})
            >>> pf.mean("score", study.apply_senate_weights("country")).table()["estimate"].item()
            5.0
        """
        return self.replace(**build_senate_weights(by, total, self, self._parts))

    def join(
        self,
        frame: TableSource,
        on: str | Sequence[str] | Mapping[str, str] | None = None,
        *,
        encoding: str | None = None,
    ) -> Study:
        """Add the variables of another table. Every student stays.

        Args:
            frame: A frame or file with at most one row for each value of `on`.
            on: The key columns; by default the id columns that the table has. A mapping gives
                the table's name for each of the study's keys, as does `"CNTSTUID=student"`.
            encoding: The text encoding of the file, if it is not UTF-8.

        Returns:
            The study with the new variables. Its `notes` count the unmatched rows on both sides.

        Raises:
            ProficioError: If keys repeat in the table, no row matches, or variable names clash.
        """
        source = attach_options(frame, encoding=encoding)
        table, codebook, keys = read_joined_table(
            source, on, self._parts.data, as_tuple(self.id or ()), self.design.sample
        )
        columns, note = join_columns(self._parts.data, self.codebook, table, keys)
        entries = {name: entry for name, entry in codebook.items() if name in columns}
        definitions = self.definitions
        if (all_rows := definitions.all_rows) is not None and set(keys) <= set(all_rows.columns):
            added, _ = join_columns(all_rows[list(keys)], self.codebook, table, keys)
            definitions = replace(definitions, all_rows=pd.concat([all_rows, added], axis=1))
        return self.replace(
            definitions=definitions,
            data=pd.concat([self._parts.data, columns], axis=1),
            codebook={**self.codebook, **entries},
            joined=self.joined | frozenset(columns),
            notes=(*self.notes, note),
        )

    def search(self, text: str = "") -> pd.DataFrame:
        """Find variables by their name, label or value labels.

        Args:
            text: Words that must all occur, in any letter case. By default every variable matches.

        Returns:
            One row for each variable: `variable, label, n, values, missing`.
        """
        return search_variables(self._parts.data, self.codebook, text)

    def write(self, path: PathLike, *, keep_missing: bool = False) -> None:
        """Write the study, so that `pf.read` reopens it with all its parts.

        Args:
            path: A name that ends in `.csv`, `.tsv`, `.xlsx`, `.sav`, `.dta`, `.rds` or
                `.parquet`, and optionally `.gz`. A CSV or TSV file gets a sidecar,
                `<name>.proficio.json`.
            keep_missing: Write missing codes and labels like any other value, so that only
                proficio knows them as missing. Part of a Parquet file then reads faster.

        Raises:
            ProficioError: If the format is unknown, or the file cannot be written.
        """
        check_writable(self)
        write_parts(self._parts, path, keep_missing=keep_missing)

    @staticmethod
    @override
    def _from_parts(parts: StudyParts) -> Study:
        study = object.__new__(Study)
        study._parts, study._cache = parts, StudyCache()
        return study


def has_same_model_inputs(study: Study, other: Study) -> bool:
    """Whether two studies share rows, items, scales and design, as after `replace(prior=)`."""
    first, second = study._parts, other._parts
    return (
        first.data is second.data
        and first.scaling is second.scaling
        and first.design is second.design
        and first.definitions is second.definitions
        and (first.id, first.missing, first.codebook)
        == (second.id, second.missing, second.codebook)
    )
