"""The result of `condition`: the study with its new PVs, and the diagnostics of each group."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np
import pandas as pd

from proficio.conditioning.config import ConditioningConfig
from proficio.conditioning.diagnostics import GroupDiagnostics
from proficio.conditioning.partition import GroupPartition
from proficio.data.study import Study
from proficio.errors import format_values
from proficio.models.recovery.api import describe_recovery
from proficio.reporting.results import Dropped, Result

_MAX_LISTED_VARIABLES = 20


@dataclass(frozen=True)
class GroupOutcome:
    """How one group ended: with `diagnostics`, or else with an `error` message."""

    name: str
    row_count: int
    diagnostics: GroupDiagnostics | None = None
    error: str = ""
    is_resumed: bool = False

    @property
    def status(self) -> str:
        if self.diagnostics is None:
            return "failed"
        return "ok" if self.diagnostics.passes_checks else "check"


@dataclass(frozen=True, repr=False, eq=False)
class ConditioningResult(Result):
    """New plausible values, with diagnostics by group. `pf.condition` returns it.

    Attributes:
        study: The study with the new PVs.
        config: The options, with patterns expanded.
        groups: The groups' keys, names and rows.
        outcomes: How each group ended, in the order of `groups`.
        dropped: The number of rows without PVs by reason, and the variables that no group used.
        notes: The notes that were added to `study`.

    Examples:
        >>> import proficio as pf
        >>> study = pf.simulate(600, items=10, seed=1)
        >>> result = pf.condition("theta", study, variables="x", by="female", seed=1)
        >>> result.checks[["female", "passed"]].to_numpy().tolist()
        [[0, True], [1, True]]
    """

    study: Study
    config: ConditioningConfig
    groups: GroupPartition
    outcomes: tuple[GroupOutcome, ...]
    dropped: Dropped
    notes: tuple[str, ...]

    @property
    def seed(self) -> int:
        """The seed that reproduces these PVs."""
        return self.config.seed

    @property
    def failed(self) -> dict[str, str]:
        """The error message of each group without PVs."""
        return {group.name: group.error for group in self.outcomes if group.diagnostics is None}

    @property
    def resumed(self) -> list[str]:
        """The groups that were loaded from a checkpoint."""
        return [group.name for group in self.outcomes if group.is_resumed]

    @property
    def promoted(self) -> dict[str, list[str]]:
        """By group, the variables that the components missed, and that entered directly."""
        return {name: group.promoted_variables for name, group in self._diagnostics.items()}

    @property
    def checks(self) -> pd.DataFrame:
        """By group and scale: the model's and the PVs' mean and SD, reliability and R squared."""
        return self._tabulate_checks(lambda diagnostics: diagnostics.scale_checks)

    @property
    def correlations(self) -> pd.DataFrame:
        """By group and pair of scales: the model's and the PVs' correlation."""
        return self._tabulate_checks(lambda diagnostics: diagnostics.correlation_checks)

    def table(self) -> pd.DataFrame:
        """Summarize the groups.

        Returns:
            One row for each group: its keys, `status` (`ok`, `check` or `failed`), the row counts
            `n`, `fitted` and `no_background`, the column counts `direct`, `contrasts` and
            `components`, the share `explained`, `reliability` and `r_squared` as means over the
            scales, and a `message`.
        """
        rows = [_summarize_group(group, self.config.scales) for group in self.outcomes]
        return _insert_keys(self.groups.keys, pd.DataFrame(rows))

    def get_display_table(self) -> pd.DataFrame:
        """Return the table without `message`, which the footnotes repeat."""
        return self.table().drop(columns="message")

    def format_heading(self) -> str:
        """Return a line that names the scales, the groups, the number of PVs and the seed."""
        config = self.config
        grouping = f" by {' and '.join(config.by)}" if config.by else ""
        return (
            f"Conditioning of {' + '.join(config.scales)}{grouping} "
            f"(PVs: {config.n}, seed {config.seed})"
        )

    def format_footnotes(self) -> list[str]:
        """Return lines on the model, the rows and variables that it omits, and each group."""
        return [*self._describe_model(), *self._describe_omissions(), *self._describe_groups()]

    def describe_failed_checks(self) -> list[str]:
        """Return a line that names the groups with status `check`, or no line if there is none."""
        names = [group.name for group in self.outcomes if group.status == "check"]
        if not names:
            return []
        return [
            f"The PVs deviate from their model in {format_values(names)}; see .checks and "
            ".correlations."
        ]

    @property
    def _diagnostics(self) -> Mapping[str, GroupDiagnostics]:
        return {group.name: group.diagnostics for group in self.outcomes if group.diagnostics}

    def _describe_model(self) -> list[str]:
        config = self.config
        lines = describe_recovery(self.study, config.scales)
        if variable_count := len(config.variables) + len(config.process):
            shrinkage = "shrunk by empirical Bayes" if config.shrink else "not shrunk"
            lines.append(
                f"Components of {variable_count:,} variables, up to {100 * config.explained:g}% of "
                f"their variance and {100 * config.cap:g}% of the fitted students; coefficients "
                f"{shrinkage}."
            )
        if capped := [name for name, group in self._diagnostics.items() if group.is_capped]:
            lines.append(f"The cap on components was reached in {format_values(capped)}.")
        if config.direct:
            lines.append(f"Direct: {format_values(config.direct, _MAX_LISTED_VARIABLES)}.")
        promoted = [name for each in self._diagnostics.values() for name in each.promoted_variables]
        if promoted:
            names = format_values(dict(Counter(promoted).most_common()), _MAX_LISTED_VARIABLES)
            lines.append(f"Also direct where the components missed them: {names}.")
        if config.group:
            lines.append(f"Residual covariances by {' and '.join(config.group)}.")
        if config.cluster:
            lines.append(f"Random effects of {' + '.join(config.cluster)}.")
        if defaulted := [name for name in config.defaulted if getattr(config, name)]:
            lines.append(f"Taken from the study: {format_values(defaulted)}; see .config.")
        if config.effective_min_background < config.min_background:
            lines.append(
                f"min_background={config.min_background} is not applied: there are fewer "
                "background variables."
            )
        return lines

    def _describe_omissions(self) -> list[str]:
        unfitted_counts: Counter[str] = Counter()
        for diagnostics in self._diagnostics.values():
            unfitted_counts.update(diagnostics.unfitted_counts)
        lines = [
            f"{count:,} rows have values but were not fitted: {reason}."
            for reason, count in unfitted_counts.items()
        ]
        lines += self.notes
        if self.dropped.columns:
            lines.append(f"Left out for lack of variation: {format_values(self.dropped.columns)}.")
        return lines

    def _describe_groups(self) -> list[str]:
        names_by_note: dict[str, list[str]] = {}
        for group in self.outcomes:
            notes = group.diagnostics.notes if group.diagnostics else [f"FAILED. {group.error}"]
            for note in notes:
                names_by_note.setdefault(note, []).append(group.name)
        lines = [f"{format_values(names)}: {note}" for note, names in names_by_note.items()]
        return lines + self.describe_failed_checks()

    def _tabulate_checks(
        self, get_checks: Callable[[GroupDiagnostics], Sequence[msgspec.Struct]]
    ) -> pd.DataFrame:
        group_indices, rows = [], []
        for index, group in enumerate(self.outcomes):
            for check in get_checks(group.diagnostics) if group.diagnostics else ():
                group_indices.append(index)
                rows.append(msgspec.structs.asdict(check))
        return _insert_keys(self.groups.keys.iloc[group_indices], pd.DataFrame(rows))


def _summarize_group(group: GroupOutcome, scales: Sequence[str]) -> dict[str, object]:
    row = {"status": group.status, "n": group.row_count}
    diagnostics = group.diagnostics
    if diagnostics is None:
        counts = ("fitted", "no_background", "direct", "contrasts", "components")
        shares = ("explained", "reliability", "r_squared")
        row |= dict.fromkeys(counts, 0) | dict.fromkeys(shares, np.nan)
        return row | {"message": group.error}
    checks = [check for check in diagnostics.scale_checks if check.scale in scales]
    return row | {
        "fitted": diagnostics.fitted_count,
        "no_background": diagnostics.no_background_count,
        "direct": diagnostics.direct_column_count,
        "contrasts": diagnostics.contrast_count,
        "components": diagnostics.component_count,
        "explained": diagnostics.explained_share,
        "reliability": np.mean([check.reliability for check in checks]),
        "r_squared": np.mean([check.r_squared for check in checks]),
        "message": " ".join(diagnostics.notes),
    }


def _insert_keys(keys: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """Prepend the key columns. One whose name is also in `table` gets the prefix `by_`."""
    keys = keys.rename(columns=lambda name: f"by_{name}" if name in table else name)
    return pd.concat([keys.reset_index(drop=True), table], axis=1)
