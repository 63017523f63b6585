"""The result of every analysis: labelled estimates that can be compared, tested and plotted."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
lazy from matplotlib.figure import Figure

from proficio.analysis.engine import contrasts, wald_tests
from proficio.analysis.engine.computation import DeviationSource, compute_estimates
from proficio.analysis.engine.replay import RecordedCall, record_call
from proficio.analysis.engine.request import OUTCOME_KEY, AnalysisRequest
from proficio.analysis.engine.tables import EstimateKind, build_table, select_display_columns
from proficio.codebook import format_code
from proficio.errors import ProficioError, format_values
from proficio.names import as_names
from proficio.options.analysis import AdjustmentMethod, InferenceOptions
from proficio.options.choices import parse_choice
from proficio.options.publishing import FigureKind, FigureOptions
from proficio.reporting.labels import LabelOverrides, annotate_codes
from proficio.reporting.results import Dropped, Result, TestResult
from proficio.survey.inference import Hypothesis, parse_hypothesis
from proficio.survey.pooling import PooledEstimates
from proficio.survey.support import TOO_FEW_UNITS
lazy from proficio.formulas.matrix import INTERCEPT
lazy from proficio.reporting.figures.estimates import plot_estimates


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Estimates(Result):
    """Estimates with their covariance, as every analysis function returns them.

    Attributes:
        title: The heading.
        by: The key columns that hold the grouping variables.
        statistic_keys: The key columns of the statistic itself, such as `term` or `level`.
        notes: How the estimates were computed, and what needs care.
        dropped: The rows and model columns that were left out, by reason.
        metrics: The metric of each scale that the statistic reads, or None where it is unknown.

    Examples:
        >>> import proficio as pf
        >>> study = pf.Study({"score": [1, 2, 3, 5, 6, 7], "sex": ["boy"] * 3 + ["girl"] * 3})
        >>> means = pf.mean("score", study, by="sex")
        >>> means.labels
        ['boy', 'girl']
        >>> means.compare("girl", "boy").table()[["sex", "estimate", "se"]].round(2)
                  sex  estimate    se
        0  girl - boy       4.0  0.82
    """

    title: str
    by: tuple[str, ...]
    statistic_keys: tuple[str, ...]
    notes: tuple[str, ...]
    dropped: Dropped
    metrics: frozendict[str, str | None]

    # The remaining fields serve other modules of proficio, and are not in the manual.
    statistic: str  # only results that agree in this can be combined
    rows: pd.DataFrame  # the keys, and the table's columns that do not come from `pooled`
    pooled: PooledEstimates
    sources: tuple[DeviationSource, ...]  # one for each result that was combined into this one
    kind: EstimateKind = "estimate"
    has_tests: bool = False  # whether the table has t tests against zero
    adjustment: AdjustmentMethod | None = None
    compared_keys: tuple[str, ...] = ()
    incomparable_keys: frozendict[str, str] = frozendict()  # with the reason
    request: AnalysisRequest | None = None  # None once the rows differ from its output
    call: RecordedCall | None = None

    @property
    def keys(self) -> list[str]:
        """The columns that identify an estimate: `by`, then `statistic_keys`."""
        return [*self.by, *self.statistic_keys]

    @cached_property
    def labels(self) -> list[str]:
        """Each estimate's name in `covariance` and in hypotheses: its keys, joined by colons."""
        return contrasts.format_labels(self.rows[self.keys], ":")

    def table(self, level: float = InferenceOptions.level) -> pd.DataFrame:
        """Return the estimates as a tidy frame.

        Args:
            level: The confidence level.

        Returns:
            The `keys`, then `estimate, se, dof, ci_low, ci_high, n, weighted_n, sampling_var,
            imputation_var`, and `note`, which says why a value is missing. Coefficients and
            differences also have `t` and `p`.

        Raises:
            ProficioError: If `level` is not between 0 and 1.
        """
        return build_table(
            self.rows,
            self.keys,
            self.pooled,
            kind=self.kind,
            level=level,
            has_tests=self.has_tests,
            adjustment=self.adjustment,
        )

    def covariance(self) -> pd.DataFrame:
        """Return the total covariance matrix of the estimates, indexed by `labels`."""
        return pd.DataFrame(self.pooled.compute_covariance(), self.labels, self.labels)

    @record_call
    def compare(
        self,
        first: Hashable = None,
        second: Hashable = None,
        *,
        on: str | None = None,
        against: Hashable = None,
        adjust: AdjustmentMethod | None = None,
    ) -> Estimates:
        """Take differences between the values of one key column, within all the other keys.

        Without values, every pair is compared, as the later value minus the earlier.

        Args:
            first: The value to subtract from. Without `second`, the name of the key column.
            second: The value to subtract.
            on: The key column. By default the last `by` column that has not been compared yet.
            against: Compare every value with this one, with the `"total"` of all rows, or with
                the unweighted `"average"` of the values.
            adjust: A correction for multiple comparisons; see `adjust`.

        Returns:
            The differences. Comparing them again gives differences of differences.

        Raises:
            ProficioError: If a column or value is unknown, the arguments conflict, or the values
                are on different metrics.
        """
        if isinstance(first, Estimates):
            raise ProficioError(
                "compare takes two values of a key column. To subtract one result from another, "
                "write pf.combine({'a': first, 'b': second}).compare('a', 'b')."
            )
        if first is not None and second is None:
            if on is not None or contrasts.find_key(self.keys, first) is None:
                raise ProficioError(
                    f"Give two values, as in compare({first!r}, other), or against={first!r}, "
                    f"or the name of a key column: {format_values(self.keys)}."
                )
            first, on = None, str(first)
        if second is not None and (first is None or against is not None):
            raise ProficioError(
                "Pass either two values, first and second, or against=; got "
                f"first={first!r}, second={second!r}, against={against!r}."
            )
        on = self._choose_key(on, [each for each in (first, second, against) if each is not None])
        rows, pooled = self.rows, self.pooled
        values = contrasts.KeyValueIndex(rows[on])
        is_aggregate = str(against).lower() in ("total", "average") and against not in values
        if is_aggregate:
            against = str(against).lower()
            rows, pooled = self._append_aggregate(on, against)
            values = contrasts.KeyValueIndex(rows[on])
        pairs = values.select_pairs(first, second, against)
        rows, matrix = contrasts.build_differences(
            rows, self.keys, values, pairs, are_disjoint=on in self.by and not is_aggregate
        )
        result = self._derive_estimates(pooled, rows, matrix, f"differences in {on}")
        result.rows["covariance"] = (abs(matrix) @ pooled.se**2 - result.pooled.se**2) / 2
        result = replace(result, has_tests=True, compared_keys=(*self.compared_keys, on))
        return result.adjust(adjust) if adjust else result

    @record_call
    def relabel[Label: Hashable](self, names: Mapping[Label, Hashable]) -> Self:
        """Rename key columns or their values, to match those of another study.

        Args:
            names: The new name for each old one. Old names may be in any letter case.

        Returns:
            The same estimates under the new names.

        Raises:
            ProficioError: If an old name does not occur, or the new names are not unique.
        """
        new_names = {format_code(old).casefold(): new for old, new in names.items()}
        existing_names = set()

        def rename_value(value: Hashable) -> Hashable:
            name = format_code(value).casefold()
            existing_names.add(name)
            return new_names.get(name, value)

        rows = self.rows.assign(**{key: self.rows[key].map(rename_value) for key in self.keys})
        keys = {key: str(rename_value(key)) for key in self.keys}
        if unknown := [old for old in names if format_code(old).casefold() not in existing_names]:
            raise ProficioError(f"No key or value is called {format_values(unknown)}.")
        if len(set(keys.values())) < len(keys) or (keys and rows.duplicated(self.keys).any()):
            raise ProficioError(f"names={names!r} would give two rows or keys the same name.")
        return replace(
            self,
            rows=rows.rename(columns=keys),
            by=tuple(keys[key] for key in self.by),
            statistic_keys=tuple(keys[key] for key in self.statistic_keys),
            compared_keys=tuple(keys[key] for key in self.compared_keys),
            request=None,
        )

    def adjust(self, method: AdjustmentMethod = InferenceOptions.adjustment) -> Self:
        """Correct the p-values for multiple comparisons, with all rows as one family.

        Args:
            method: `holm`, `bonferroni`, or `fdr` for Benjamini and Hochberg's method.

        Returns:
            The same estimates, whose table has the column `p_adjusted`.

        Raises:
            ProficioError: If the table has no p-values, or `method` is unknown.
        """
        if not self.has_tests:
            raise ProficioError("There are no p-values to adjust yet. Call compare() first.")
        return replace(self, adjustment=parse_choice("The adjustment", method, AdjustmentMethod))

    def test(self, hypothesis: Hypothesis | None = None) -> TestResult:
        """Run a Wald test. A regression's terms are tested within each `by` group.

        Args:
            hypothesis: A key column (all its values are equal), a predictor (all its terms are
                zero), equations in the `labels` such as `"Male = Female + 2"`, a matrix R for
                R b = 0, or a pair (R, r) for R b = r. By default all of a regression's slopes are
                zero, and for other statistics all groups are equal.

        Returns:
            The tests, with `chi2, df, p_chi2, F, df2, p`. `p` is that of the design-adjusted F.

        Raises:
            ProficioError: If the hypothesis is invalid, or cannot be tested in any group.
        """
        has_terms = "term" in self.statistic_keys
        key = contrasts.find_key(self.keys, hypothesis)
        within = (
            [name for name in self.keys if name in (*self.by, OUTCOME_KEY)] if has_terms else []
        )
        keys = self.rows[self.keys]
        names_term = isinstance(hypothesis, str) and not key and "=" not in hypothesis
        if has_terms and (hypothesis is None or (names_term and hypothesis not in self.labels)):
            keys = keys[[*within, "term"]]  # a term is then tested in all its categories
        build_restrictions: wald_tests.RestrictionBuilder
        if key or (hypothesis is None and not has_terms):
            key = self._choose_key(key)
            within = [other for other in self.keys if other != key]
            subject = f"no difference in {key}"
            build_restrictions = wald_tests.build_equality_restrictions
        elif hypothesis is None:
            subject = "all slopes are zero"
            build_restrictions = partial(wald_tests.build_zero_restrictions, self._is_slope)
        else:
            subject = hypothesis if isinstance(hypothesis, str) else "the hypothesis"
            build_restrictions = partial(parse_hypothesis, hypothesis)
        table, notes = wald_tests.run_wald_tests(keys, self.pooled, within, build_restrictions)
        return TestResult(f"{self.title}: Wald test of {subject}", table, [*self.notes, *notes])

    def plot(
        self,
        kind: FigureKind | None = None,
        *,
        title: str | None = None,
        labels: LabelOverrides | None = None,
        color: str | None = None,
        align: str | float | None = None,
        sort: bool = FigureOptions.sort,
        highlight: str | Sequence[str] | None = None,
    ) -> Figure:
        """Plot the estimates, with the codebook's labels in place of codes.

        Args:
            kind: `intervals`, `ranking` (sorted, and tested against the average), `levels`,
                `percentiles` or `odds_ratios`. By default the one that suits the statistic.
            title: The title. An empty text omits it.
            labels: Text by variable, term or value; see `tabulate_models`.
            color: The key that colours show; by default the last of several. `""` uses none.
            align: The level at whose lower bound the bars of `levels` are aligned.
            sort: Order the rows by their estimates, the largest first.
            highlight: The groups to emphasise, by value or label.

        Returns:
            A matplotlib figure.

        Raises:
            ProficioError: If an option does not apply, or there are too many rows for one figure.
        """
        options = FigureOptions(
            kind=kind,
            title=title,
            color=color,
            align=None if align is None else format_code(align),
            sort=sort,
            highlight=as_names(highlight),
        )
        return plot_estimates(self, self.sources[0].request.study, options, labels)

    @record_call
    def compute_average(self, key: str | None = None) -> Estimates:
        """Return the unweighted mean over a key column. This is the method form of `pf.average`."""
        key = self._choose_key(key or next(iter(self.by), None))
        has_estimate = ~np.isnan(self.pooled.estimate)
        other_keys = [other for other in self.keys if other != key]
        rows, matrix = contrasts.build_averages(self.rows, other_keys, has_estimate)
        notes = list(self.notes)
        missing = self.rows.loc[~has_estimate, [key]].drop_duplicates()
        if names := format_values(contrasts.format_labels(missing, "")):
            notes.append(f"Averages leave out {key} {names} where missing.")
        return replace(
            self._derive_estimates(self.pooled, rows, matrix, f"average over {key}"),
            by=tuple(other for other in self.by if other != key),
            statistic_keys=tuple(other for other in self.statistic_keys if other != key),
            notes=tuple(notes),
            kind=self.kind if key in self.by else "estimate",
        )

    def format_heading(self) -> str:
        return self.title

    def get_display_table(self) -> pd.DataFrame:
        table = select_display_columns(self.table())
        return annotate_codes(table, self.keys, self.sources[0].request.study)

    def format_footnotes(self) -> list[str]:
        footnotes = list(self.notes)
        if self.adjustment:
            footnotes.append(f"p_adjusted: {self.adjustment}, over all rows.")
        withheld = self.rows[np.isnan(self.pooled.se) & (self.rows["n"] > 0)]
        for reason, rows in withheld.groupby("note"):
            names = format_values(contrasts.format_labels(rows[self.keys], " "))
            footnotes.append(f"No standard error for {names}: {reason}.")
        return [*footnotes, *self.dropped.format_lines()]

    def _is_slope(self, term: str) -> bool:
        # A group with its own reference level has the term "Intercept (books from many)".
        return term.partition(" (")[0] != INTERCEPT

    def _choose_key(self, name: str | None, values: Sequence[Hashable] = ()) -> str:
        """Return the key column `name`, or by default the likeliest one that has all `values`."""
        if not self.keys:
            raise ProficioError("There is only one estimate. Make groups with by=.")
        if name is None:
            candidates = [*reversed(self.by), *reversed(self.statistic_keys)]
            candidates.sort(key=lambda key: key in self.compared_keys)
            key = next((key for key in candidates if self._has_values(key, values)), candidates[0])
        elif match := contrasts.find_key(self.keys, name):
            key = match
        else:
            raise ProficioError(f"{name!r} is not among the keys: {format_values(self.keys)}.")
        if reason := self.incomparable_keys.get(key):
            raise ProficioError(f"Cannot compare or average over {key}: {reason}.")
        return key

    def _has_values(self, key: str, values: Sequence[Hashable]) -> bool:
        return all(value in contrasts.KeyValueIndex(self.rows[key]) for value in values)

    def _append_aggregate(self, key: str, aggregate: str) -> tuple[pd.DataFrame, PooledEstimates]:
        """Return these estimates and then their `total` or `average`, under that value of `key`."""
        if aggregate == "average":
            average = self.compute_average(key)
            rows, pooled = average.rows, average.pooled
        elif self.request is not None and key in self.by:
            by = list(self.request.by)
            del by[self.by.index(key)]
            request = replace(self.request, by=by)
            total = compute_estimates(request, pv_count=self.pooled.pv_count, keep_units=True)
            rows, pooled = total.rows, total.pooled
        else:
            raise ProficioError(
                "A total exists only for a by= column of a statistic that has not yet been "
                "compared, combined or relabelled. Compare against the total first."
            )
        parts = [self.rows.astype({key: object}), rows.assign(**{key: aggregate})]
        return pd.concat(parts, ignore_index=True), self.pooled.append_estimates(pooled)

    def _derive_estimates(
        self, pooled: PooledEstimates, rows: pd.DataFrame, matrix: sparse.csr_array, subtitle: str
    ) -> Estimates:
        """Return the linear combinations `matrix @ pooled` as a plain result with these notes."""
        combined = pooled.combine_linearly(matrix)
        rows["note"] = np.where(np.isnan(combined.se), "one of its parts has none", "")
        rows.loc[combined.support.is_withheld, "note"] = TOO_FEW_UNITS
        return convert_estimates(
            self,
            Estimates,
            title=f"{self.title}: {subtitle}",
            rows=rows,
            pooled=combined,
            kind="estimate",
            adjustment=None,
            request=None,
        )


def convert_estimates[R: Estimates](estimates: Estimates, cls: type[R], **changes: Any) -> R:
    """Return `estimates` as an instance of `cls`, with the fields in `changes` set."""
    values = {field.name: getattr(estimates, field.name) for field in fields(Estimates)}
    return cls(**values | changes)
