"""The weights, replicates and PVs of one of a NAEP file's samples."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from proficio.errors import ProficioError, format_values, validate_choice
from proficio.irt.scales import COMPOSITE
from proficio.readers.arguments import as_list
from proficio.readers.builder import StudyBuilder
from proficio.readers.conventions import Conventions, get_design_options
from proficio.readers.naep.items import THETA_SUFFIX
from proficio.readers.naep.record_layout import RecordLayout
from proficio.survey.design import Design

# For example "Plausible NAEP math value #1 (num & oper)".
_PV_LABEL = re.compile(
    r"plausible(?P<kind>[^#]*)#\s*(?P<draw>\d+)[^(]*(\((?P<scale>[^)]*))?", re.IGNORECASE
)
_REPLICATE_LABEL = re.compile(r"(?!.*school)(?=.*replicate).*weight.*", re.IGNORECASE)
_COMBINED_SAMPLE = "combined"


@dataclass(frozen=True, kw_only=True)
class SampleColumns:
    """The columns of one sample, as its layout spells them.

    Attributes:
        weight: The full-sample weight.
        replicates: The replicate weights, in order.
        plausible: The PVs of each scale. The composite comes first.
        units: The candidates for the columns of strata and PSUs, in order of preference.
        has_two_samples: Whether the file has samples with and without accommodations.
    """

    weight: str
    replicates: list[str]
    plausible: dict[str, list[str]]
    units: list[tuple[str, str]]
    has_two_samples: bool

    def list_names(self) -> list[str]:
        """List every column."""
        groups = ([self.weight], self.replicates, *self.plausible.values(), *self.units)
        return [name for group in groups for name in group]


def find_sample_columns(
    layout: RecordLayout, conventions: Conventions, *, accommodations: bool
) -> SampleColumns:
    """Find the sample with or without `accommodations`, or the file's only one."""
    spellings = {field.name.upper(): field.name for field in layout.fields}
    weights = [name.upper() for name in as_list(conventions["weight"])]
    marker = conventions["accommodations_prefix"]
    has_marked, has_plain = (
        any(prefix + name in spellings for name in weights) for prefix in (marker, "")
    )
    if not (has_marked or has_plain):
        raise ProficioError(
            f"The layout has no weight {' or '.join(weights)}. Name it with "
            "conventions={'weight': NAME}."
        )
    prefix = marker if has_marked and (accommodations or not has_plain) else ""
    labels = {
        field.name: field.variable.label
        for field in layout.fields
        if not (has_marked and has_plain) or field.name.upper().startswith(marker) == bool(prefix)
    }
    units = [(conventions["strata"], name) for name in as_list(conventions["psu"])]
    return SampleColumns(
        weight=next(spellings[prefix + name] for name in weights if prefix + name in spellings),
        replicates=_find_replicates(labels, f"(?:{prefix})?{conventions['replicates']}"),
        plausible=_find_pv_columns(labels, conventions["unlabelled_pvs"]),
        units=[*units, *map(tuple, conventions["older_units"])],
        has_two_samples=has_marked and has_plain,
    )


def _sort_numbered(names: list[str], pattern: str) -> list[str]:
    """Return the `names` that match `pattern`, sorted by the number in its first group."""
    numbered = [(int(m[1]), name) for name in names if (m := re.fullmatch(pattern, name.upper()))]
    return [name for _, name in sorted(numbered)]


def _find_replicates(labels: dict[str, str], pattern: str) -> list[str]:
    """Find the replicate weights by their names or else, if they are one series, their labels."""
    if replicates := _sort_numbered(list(labels), pattern):
        return replicates
    names = [name for name, label in labels.items() if _REPLICATE_LABEL.fullmatch(label)]
    names = _sort_numbered(names, r"\D+(\d+)")
    stems = sorted({name.rstrip("0123456789") for name in names})
    if len(stems) > 1:
        raise ProficioError(
            f"The layout has the replicate weights {format_values(stems)}. Choose with "
            f"conventions={{'replicates': r'{stems[0]}(\\d+)'}}."
        )
    return names


def _find_pv_columns(labels: dict[str, str], unlabelled_pattern: str) -> dict[str, list[str]]:
    columns_by_draw: dict[str, dict[int, str]] = {}
    for name, label in labels.items():
        if match := _PV_LABEL.search(label):
            scale = "_".join(re.findall(r"[a-z\d]+", (match["scale"] or "").lower()))
            if scale in ("univariate", "univariate_scale", "overall", ""):
                scale = COMPOSITE
            if "theta" in match["kind"].lower():
                scale += THETA_SUFFIX
            columns_by_draw.setdefault(scale, {}).setdefault(int(match["draw"]), name)
    if not columns_by_draw and (names := _sort_numbered(list(labels), unlabelled_pattern)):
        return {COMPOSITE: names}
    return {
        scale: [name for _, name in sorted(columns_by_draw[scale].items())]
        for scale in sorted(columns_by_draw, key=lambda scale: scale != COMPOSITE)
    }


def select_sample_rows(builder: StudyBuilder, columns: SampleColumns) -> None:
    """In a file with two samples, drop the students who are only in the other one."""
    if not columns.has_two_samples:
        return
    has_weight = builder.table.get_valid_values(columns.weight) > 0
    builder.table.keep_rows(has_weight)
    builder.notes.append(
        f"The file has two samples; choose with accommodations=. Left out "
        f"{np.sum(~has_weight):,} students without a weight {columns.weight}."
    )


def check_single_mode(builder: StudyBuilder, mode_column: str, sample: str | None) -> None:
    """Refuse a mix of paper and digital samples, unless `sample` accepts its variances."""
    if sample is not None:
        validate_choice("sample", sample, [_COMBINED_SAMPLE])
    name = builder.table.find_column(mode_column)
    if name is None or pd.Series(builder.table.get_valid_values(name)).nunique() < 2:
        return
    message = (
        f"{name} shows that the file mixes paper and digital samples. NCES adds a variance for "
        "linking them, which proficio does not compute"
    )
    if sample is None:
        raise ProficioError(
            f"{message}. Pass sample='{_COMBINED_SAMPLE}' to accept standard errors without it."
        )
    builder.notes.append(f"{message}.")


def build_naep_design(
    builder: StudyBuilder,
    columns: SampleColumns,
    school_column: str | None,
    conventions: Conventions,
) -> Design:
    """Return the design, with the first strata and PSUs that every student has."""
    candidates = (builder.find_sampling_units({"strata": s, "psu": p}) for s, p in columns.units)
    units = next(filter(None, candidates), {})
    if not units and not columns.replicates:
        units = {"psu": school_column}
        builder.notes.append(
            "The file has no replicate weights, strata or PSUs, so variances treat its "
            f"{'schools' if school_column else 'students'} as independent."
        )
    return Design(
        weight=columns.weight,
        replicates=columns.replicates,
        **units,
        **get_design_options(conventions),
    )
