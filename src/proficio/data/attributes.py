"""The attributes of `Study`, which show its parts, and its printed summary."""

from collections.abc import Mapping
from textwrap import shorten

import pandas as pd

from proficio.codebook import Code, Variable
from proficio.errors import format_message, format_values
from proficio.names import CaseInsensitiveIndex
from proficio.survey.design import Design
lazy from proficio.data.parts import StudyParts
lazy from proficio.data.provenance import PlausibleValueProvenance, ScorePrior, SubsetCondition
lazy from proficio.irt.cuts import Bounds
lazy from proficio.irt.metrics import find_mismatched_constants

_MAX_PRINTED_NOTE_LENGTH = 300  # `Study.notes` has the whole text


class StudyAttributes:
    """A read-only view of `StudyParts`."""

    __slots__ = ("_parts",)
    _parts: StudyParts

    @property
    def data(self) -> pd.DataFrame:
        """The student rows, with missing codes emptied in the items and the main weight.

        Changing this frame leaves the study as it is.
        """
        return self._parts.masked_data.copy(deep=False)

    @property
    def items(self) -> pd.DataFrame | None:
        """The item table."""
        items = self._parts.scaling.items
        return None if items is None else items.frame.copy(deep=False)

    @property
    def scales(self) -> pd.DataFrame | None:
        """The reporting constants, without any that are for another metric than the items'."""
        constants = self._parts.scaling.applicable_constants
        return None if constants is None else constants.copy(deep=False)

    @property
    def design(self) -> Design:
        """The sample design."""
        return self._parts.design

    @property
    def plausible(self) -> Mapping[str, tuple[str, ...]]:
        """The PV columns of each scale."""
        return self._parts.plausible

    @property
    def imputed(self) -> Mapping[str, tuple[str, ...]]:
        """The columns that hold each imputed variable's imputations."""
        return self._parts.imputed

    @property
    def metrics(self) -> Mapping[str, str]:
        """The metric of each scale's PVs, where it is known."""
        return self._parts.metrics

    @property
    def cuts(self) -> Mapping[str, Bounds]:
        """The cut scores that apply to the study's scores, by scale and level."""
        return self._parts.cuts

    @property
    def missing(self) -> tuple[Code, ...]:
        """The values that count as missing in every variable."""
        return self._parts.missing

    @property
    def id(self) -> str | tuple[str, ...] | None:
        """The column, or columns, that identify a student."""
        return self._parts.id

    @property
    def codebook(self) -> Mapping[str, Variable]:
        """The labels and missing values of each variable that has any."""
        return self._parts.codebook

    @property
    def name(self) -> str:
        """What the study is, for headings."""
        return self._parts.name

    @property
    def notes(self) -> tuple[str, ...]:
        """What was done to the study or left out of it."""
        return self._parts.notes

    @property
    def conditioning(self) -> Mapping[str, PlausibleValueProvenance]:
        """The model behind the PVs of each scale that proficio drew."""
        return self._parts.conditioning

    @property
    def joined(self) -> frozenset[str]:
        """The variables that came from outside the original file."""
        return self._parts.joined

    @property
    def derived(self) -> Mapping[str, frozenset[str]]:
        """The stored variables behind each variable that was computed from others."""
        return self._parts.derived

    @property
    def assigned(self) -> frozenset[str]:
        """The variables that `assign` got as arrays."""
        return self._parts.assigned

    @property
    def unconditioned(self) -> frozenset[str]:
        """The agency's variables that its PVs were not conditioned on, such as screen times."""
        return self._parts.unconditioned

    @property
    def subsets(self) -> tuple[SubsetCondition, ...]:
        """The conditions by which `subset` has removed rows, in order."""
        return self._parts.subsets

    @property
    def is_subset(self) -> bool:
        """Whether `subset` has removed rows, so that a group may be absent."""
        return self._parts.is_subset

    @property
    def prior(self) -> ScorePrior | None:
        """The default prior of `eap` and `map` scores: the population of the items' calibration.

        Other item parameters, or `replace(prior=None)`, remove it. Data files do not store it.
        """
        return self._parts.prior

    @property
    def variables(self) -> CaseInsensitiveIndex:
        """The column names, for lookup in any letter case."""
        return self._parts.variables

    def __len__(self) -> int:
        return len(self._parts.data)

    def __repr__(self) -> str:
        parts, items = self._parts, self._parts.scaling.items
        lines = [f"{self.name or 'Study'}: {len(self):,} rows, {parts.data.shape[1]:,} variables"]
        if items is not None:
            counts = items.frame.groupby("scale", sort=False)["item"].nunique()
            lines.append("Items: " + format_values(f"{scale} ({n})" for scale, n in counts.items()))
        if self.plausible:
            draws = (f"{scale} ({len(columns)})" for scale, columns in self.plausible.items())
            lines.append("Plausible values: " + format_values(draws))
        if self.imputed:
            counts = (f"{name} ({len(columns)})" for name, columns in self.imputed.items())
            lines.append("Imputed: " + format_values(counts))
        if self.prior is not None:
            lines.append(f"Prior for scores: the calibration of {format_values(self.prior.scales)}")
        for reason in find_mismatched_constants(parts.scaling.constants, items).values():
            lines.append(f"Results are on theta: {reason}.")
        notes = (shorten(format_message(note), _MAX_PRINTED_NOTE_LENGTH) for note in self.notes)
        return "\n".join([*lines, *notes])
