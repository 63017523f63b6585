"""How the sample was drawn: the columns that hold weights, strata, PSUs and replicates."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any, TypedDict, Unpack

import numpy as np
import pandas as pd

from proficio.codebook import format_code
from proficio.errors import ProficioError, format_values, validate_choice
from proficio.names import CaseInsensitiveIndex
from proficio.numerics.arrays import Floats, Ints
from proficio.options.choices import get_choices, parse_choice
from proficio.options.study import SchemeName, SinglePsuRule
lazy from proficio.survey.columns import (
    factorize_column,
    read_weight_column,
)
lazy from proficio.survey.full_sample import compute_fingerprint, count_psus

SCHEME_LABELS = frozendict(
    stored="replicate weights",
    jk1="JK1 replicates",
    brr="BRR replicates",
    fay="Fay replicates",
    half="half jackknife",
    full="full jackknife",
)
# The schema of `Design.to_dict`: each key, which names a field, and the value that its absence
# stands for. Saved files and study files use these keys, so they cannot be renamed.
_SCHEMA = frozendict(
    weight=None,
    strata=None,
    psu=None,
    replicates=None,
    factor=1.0,
    sample=None,
    sampling_pvs=None,
    single_psu="error",
    scheme="stored",
    zones=None,
    groups=None,
    sampled_psus=None,
    origin=None,
)
_COLUMN_FIELDS = ("weight", "sample", "strata", "psu")


class DesignArguments(TypedDict, total=False):
    """The arguments of `Design` that its named constructors pass on."""

    weight: str | None
    strata: str | None
    psu: str | None
    factor: float
    sample: str | None
    sampling_pvs: int | None
    single_psu: SinglePsuRule


@dataclass(frozen=True, kw_only=True)
class Design:
    """A sample design, stated by column names.

    The named constructors `jackknife`, `jk1`, `brr`, `fay` and `by_group` set `factor`, `scheme`,
    `zones` and `groups` for the usual replication schemes.

    Args:
        weight: The full-sample weight. Without one, rows count equally.
        strata: The strata, for Taylor variances.
        psu: The primary sampling units (PSUs), for Taylor variances. Ids may repeat across strata.
        replicates: The replicate weights.
        factor: Multiplies the sum of the replicates' squared deviations from the estimate.
        sample: A column, such as the country, whose values were sampled independently. Strata,
            zones and replicates then belong to one sample each, though their numbers repeat.
        sampling_pvs: The number of PVs that the sampling variance is averaged over; None for all.
        single_psu: What a stratum with one PSU adds to a Taylor variance: nothing (`drop`), its
            squared distance from the mean of all PSUs (`center`), or the mean of the other
            strata (`average`). By default it is an `error`.
        scheme: The replication scheme.
        zones: The maximum number of jackknife zones in a sample.
        groups: The design of each value of `sample`, if their schemes differ.
        sampled_psus: The full sample's PSU count by sample and stratum. `Study.subset` sets it,
            because PSUs that lose all their rows still count in a variance.
        origin: A fingerprint of the full sample. `Study.subset` sets it, so that two subsets are
            known to share PSUs.

    Raises:
        ProficioError: If an argument is out of range, or `replicates` has no `weight`.

    Examples:
        >>> import proficio as pf
        >>> pf.Design(weight="wt", strata="region", psu="school").describe()
        'weight wt; strata region; PSUs school'
    """

    weight: str | None = None
    strata: str | None = None
    psu: str | None = None
    replicates: Sequence[str] | None = None
    factor: float = 1.0
    sample: str | None = None
    sampling_pvs: int | None = None
    single_psu: SinglePsuRule = "error"
    scheme: SchemeName = "stored"
    zones: int | None = None
    groups: Mapping[str, Design] | None = None
    sampled_psus: Mapping[str, Mapping[str, int]] | None = field(default=None, repr=False)
    origin: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        single_psu = parse_choice("single_psu", self.single_psu, SinglePsuRule)
        object.__setattr__(self, "single_psu", single_psu)
        object.__setattr__(self, "scheme", parse_choice("scheme", self.scheme, SchemeName))
        if self.replicates is not None:
            object.__setattr__(self, "replicates", _parse_replicate_names(self.replicates) or None)
        if not (isinstance(self.factor, Real) and 0 < self.factor < np.inf):
            raise ProficioError(f"The variance factor must be above 0; got factor={self.factor!r}.")
        for name, count in (("sampling_pvs", self.sampling_pvs), ("zones", self.zones)):
            if count is not None and not (isinstance(count, Integral) and int(count) >= 1):
                raise ProficioError(
                    f"{name} must be a whole number from 1, or None; got {count!r}."
                )
        if self.uses_zones and not (self.strata and self.psu):
            raise ProficioError(
                "A jackknife from zones needs both the zone and the unit column; got "
                f"zone={self.strata!r}, unit={self.psu!r}."
            )
        if self.replicates and self.weight is None:
            raise ProficioError("Replicate weights need the full-sample weight too. Pass weight=.")

    @classmethod
    def jackknife(
        cls,
        *,
        zone: str,
        unit: str,
        full: bool = False,
        zones: int | None = None,
        **options: Unpack[DesignArguments],
    ) -> Design:
        """Create a paired jackknife, whose replicates are built from a zone and a unit column.

        Each zone's replicate doubles the weights of unit 1 and drops the other unit. The two
        columns also serve as `strata` and `psu`.

        Args:
            zone: The column of jackknife zones.
            unit: The column of units within a zone, coded 0 and 1, or 1 and 2.
            full: Whether to add each zone's opposite replicate, and halve the factor.
            zones: The maximum number of zones in a sample, as a check. Every zone is used.
            **options: Other arguments of `Design`, such as `weight`.

        Returns:
            The design.

        Raises:
            ProficioError: If an argument is out of range.

        Examples:
            >>> import proficio as pf
            >>> pf.Design.jackknife(zone="JKZONE", unit="JKREP", weight="TOTWGT").describe()
            'weight TOTWGT; half jackknife of zones JKZONE and units JKREP, factor 1'
        """
        arguments: dict[str, Any] = {"factor": 0.5 if full else 1.0, **options}
        scheme: SchemeName = "full" if full else "half"
        return cls(strata=zone, psu=unit, scheme=scheme, zones=zones, **arguments)

    @classmethod
    def jk1(cls, replicates: Sequence[str], **options: Unpack[DesignArguments]) -> Design:
        """Create a delete-one jackknife: R replicate weights, with factor (R - 1) / R.

        Args:
            replicates: The columns of replicate weights.
            **options: Other arguments of `Design`. `weight` is required.

        Returns:
            The design.

        Raises:
            ProficioError: If there are fewer than 2 replicates, or no `weight`.

        Examples:
            >>> import proficio as pf
            >>> pf.Design.jk1(["r1", "r2", "r3", "r4"], weight="wt").factor
            0.75
        """
        options.setdefault("factor", 1 - 1 / _count_replicates(replicates))
        return cls(replicates=replicates, scheme="jk1", **options)

    @classmethod
    def brr(cls, replicates: Sequence[str], **options: Unpack[DesignArguments]) -> Design:
        """Create balanced repeated replication (BRR): R replicate weights, with factor 1 / R.

        Args:
            replicates: The columns of replicate weights.
            **options: Other arguments of `Design`. `weight` is required.

        Returns:
            The design.

        Raises:
            ProficioError: If there are fewer than 2 replicates, or no `weight`.

        Examples:
            >>> import proficio as pf
            >>> pf.Design.brr(["r1", "r2", "r3", "r4"], weight="wt").factor
            0.25
        """
        options.setdefault("factor", 1 / _count_replicates(replicates))
        return cls(replicates=replicates, scheme="brr", **options)

    @classmethod
    def fay(
        cls, replicates: Sequence[str], rho: float = 0.5, **options: Unpack[DesignArguments]
    ) -> Design:
        """Create Fay's BRR: R replicate weights, with factor 1 / (R (1 - rho)^2).

        Args:
            replicates: The columns of replicate weights.
            rho: Fay's coefficient: a replicate multiplies weights by `rho` or `2 - rho`.
            **options: Other arguments of `Design`. `weight` is required.

        Returns:
            The design.

        Raises:
            ProficioError: If `rho` is outside [0, 1), there are fewer than 2 replicates, or there
                is no `weight`.

        Examples:
            >>> import proficio as pf
            >>> pf.Design.fay([f"W_FSTURWT{r}" for r in range(1, 81)], weight="W_FSTUWT").factor
            0.05
        """
        if not (isinstance(rho, Real) and 0 <= float(rho) < 1):
            raise ProficioError(f"Fay's rho must be from 0 to below 1; got {rho!r}.")
        options.setdefault("factor", 1 / (_count_replicates(replicates) * (1 - rho) ** 2))
        return cls(replicates=replicates, scheme="fay", **options)

    @classmethod
    def by_group(
        cls, column: str, designs: Mapping[Any, Design], **options: Unpack[DesignArguments]
    ) -> Design:
        """Create a design with a replication scheme for each value of `column`.

        Args:
            column: The column of independent samples, such as the country.
            designs: A design with replicates for each value of `column`.
            **options: Other arguments of `Design`. `weight`, `strata`, `psu`, `sampling_pvs` and
                `single_psu` default to the value on which all of `designs` agree.

        Returns:
            The design.

        Raises:
            ProficioError: If a design has no replicates, or the designs differ in `weight` or
                `sampling_pvs` and `options` does not state it.

        Examples:
            >>> import proficio as pf
            >>> names = ["r1", "r2", "r3", "r4"]
            >>> jk1, brr = pf.Design.jk1(names, weight="wt"), pf.Design.brr(names, weight="wt")
            >>> pf.Design.by_group("country", {"AUT": jk1, "DEU": brr}).columns
            ('wt', 'country', 'r1', 'r2', 'r3', 'r4')
        """
        if not designs or not all(
            isinstance(design, Design) and design.has_replicates for design in designs.values()
        ):
            raise ProficioError(f"by_group needs a Design with replicates for each {column}.")
        arguments: dict[str, Any] = dict(options)
        for name in ("weight", "strata", "psu", "sampling_pvs", "single_psu"):
            values = {getattr(design, name) for design in designs.values()}
            if len(values) == 1:
                arguments.setdefault(name, values.pop())
            elif name in ("weight", "sampling_pvs") and name not in options:
                raise ProficioError(f"The designs differ in {name}. Pass one {name}= to by_group.")
        groups = {format_code(value): design for value, design in designs.items()}
        return cls(sample=column, groups=groups, **arguments)

    @property
    def uses_zones(self) -> bool:
        """Whether the replicates are built from jackknife zones."""
        return self.scheme in ("half", "full") and self.replicates is None

    @property
    def has_replicates(self) -> bool:
        """Whether the design has replicate weights, stored or built."""
        return self.replicates is not None or self.uses_zones or bool(self.groups)

    @property
    def columns(self) -> tuple[str, ...]:
        """Every column that the design reads."""
        names = [self.weight, self.sample, self.strata, self.psu, *(self.replicates or ())]
        names += [name for design in (self.groups or {}).values() for name in design.columns]
        return tuple(dict.fromkeys(name for name in names if name is not None))

    def describe(self, variance: str | None = None) -> str:
        """Return one line that names the columns and the scheme.

        Args:
            variance: `taylor` or `replicate`, to name only what that method uses.
        """
        parts = [f"weight {self.weight}" if self.weight else "no weights"]
        shows_replicates = self.has_replicates and variance != "taylor"
        if not (shows_replicates and (variance or self.uses_zones)):
            if self.strata:
                parts.append(f"strata {self.strata}")
            if self.psu:
                parts.append(f"PSUs {self.psu}")
        if shows_replicates:
            parts.append(self._describe_replicates())
        if self.sample:
            parts.append(f"independent samples by {self.sample}")
        if self.sampling_pvs:
            pvs = "PV" if self.sampling_pvs == 1 else f"{self.sampling_pvs} PVs"
            parts.append(f"sampling variance from the first {pvs}")
        return "; ".join(parts)

    def _describe_replicates(self) -> str:
        if self.groups:
            samples_by_text: dict[str, list[str]] = {}
            for name, design in self.groups.items():
                samples_by_text.setdefault(design._describe_replicates(), []).append(name)
            return "; ".join(
                f"{self.sample} {format_values(names, 4)}: {text}"
                for text, names in samples_by_text.items()
            )
        label = SCHEME_LABELS[self.scheme]
        if self.replicates is None:
            text = f"{label} of zones {self.strata} and units {self.psu}"
        else:
            text = f"{len(self.replicates)} {label} {self.replicates[0]}..{self.replicates[-1]}"
        return f"{text}, factor {self.factor:.6g}"

    def to_dict(self) -> dict[str, Any]:
        """Return the arguments that differ from their defaults, as JSON values for `from_dict`."""
        document = {}
        for key, default in _SCHEMA.items():
            value = getattr(self, key)
            if value != default:
                document[key] = value.item() if isinstance(value, np.generic) else value
        if self.scheme != "stored":
            # The named constructors have other default factors than 1.
            document.setdefault("factor", self.factor)
        if self.replicates:
            document["replicates"] = list(self.replicates)
        if self.groups:
            document["groups"] = {name: design.to_dict() for name, design in self.groups.items()}
        return document

    @classmethod
    def from_dict(cls, parts: Mapping[str, Any]) -> Design:
        """Create a design from the result of `to_dict`, or from a named constructor's arguments.

        Args:
            parts: The arguments by name. `scheme` selects the constructor: `jk1`, `brr`, `fay`,
                or `jackknife` with its variants `half` and `full`.

        Returns:
            The design.

        Raises:
            ProficioError: If a key is unknown or a value is invalid.

        Examples:
            >>> import proficio as pf
            >>> design = pf.Design.from_dict({"scheme": "full", "zone": "z", "unit": "u"})
            >>> design.to_dict()
            {'strata': 'z', 'psu': 'u', 'factor': 0.5, 'scheme': 'full'}
        """
        arguments = dict(parts)
        scheme = validate_choice(
            "scheme", arguments.pop("scheme", "stored"), (*get_choices(SchemeName), "jackknife")
        )
        is_jackknife = scheme in ("half", "full", "jackknife")
        known_keys = list(_SCHEMA)
        if is_jackknife:
            known_keys += ["zone", "unit", "full"]
        elif scheme == "fay":
            known_keys.append("rho")
        if unknown_keys := [key for key in arguments if key not in known_keys]:
            raise ProficioError(
                f"A design has no {format_values(unknown_keys)}. "
                f"Known: {format_values(known_keys, len(known_keys))}."
            )
        if "groups" in arguments:
            groups = {name: cls.from_dict(part) for name, part in arguments.pop("groups").items()}
            if "sample" not in arguments:
                raise ProficioError("A design with groups needs sample, the column of the groups.")
            return cls.by_group(arguments.pop("sample"), groups, **arguments)
        if is_jackknife:
            arguments.setdefault("zone", arguments.pop("strata", None))
            arguments.setdefault("unit", arguments.pop("psu", None))
            arguments.setdefault("full", scheme == "full")
            return cls.jackknife(**arguments)
        if scheme == "stored":
            return cls(**arguments)
        return getattr(cls, scheme)(arguments.pop("replicates", ()), **arguments)

    def resolve_columns(self, data: pd.DataFrame, names: CaseInsensitiveIndex) -> Design:
        """Return this design with its columns spelled as in the data.

        Args:
            data: The rows.
            names: The column names of `data`.

        Raises:
            ProficioError: If a column is absent, or a weight is negative or infinite.
        """
        design = self._resolve_names(names)
        design.get_weights(data)
        return design

    def _resolve_names(self, names: CaseInsensitiveIndex) -> Design:
        changes: dict[str, Any] = {
            key: names.find(name)
            for key in _COLUMN_FIELDS
            if (name := getattr(self, key)) is not None
        }
        if self.replicates:
            changes["replicates"] = [names.find(name) for name in self.replicates]
        if self.groups:
            changes["groups"] = {k: part._resolve_names(names) for k, part in self.groups.items()}
        return replace(self, **changes)

    def record_full_sample(self, data: pd.DataFrame) -> Design:
        """Return this design with `sampled_psus` and `origin` set, unless it has them already.

        Args:
            data: The rows of the full sample, before any are removed.
        """
        if self.sampled_psus is not None or self.origin is not None:
            return self
        if self.strata is None and self.psu is None:
            return replace(self, origin=compute_fingerprint(data)) if self.has_replicates else self
        counts = count_psus(data, self.sample, self.strata, self.psu)
        return replace(self, sampled_psus=counts, origin=compute_fingerprint(data))

    def get_weights(self, data: pd.DataFrame) -> Floats:
        """Return each row's full-sample weight: 1 without a weight column, NaN where it is empty.

        Args:
            data: The rows.

        Raises:
            ProficioError: If a weight is not a number, or is negative or infinite.
        """
        return np.ones(len(data)) if self.weight is None else read_weight_column(data, self.weight)

    def factorize_samples(self, data: pd.DataFrame) -> tuple[Ints, list[str]]:
        """Return the index of each row's independent sample (-1 if empty), and the samples' names.

        Args:
            data: The rows.
        """
        return factorize_column(data, self.sample)


def _parse_replicate_names(replicates: Sequence[str]) -> tuple[str, ...]:
    if isinstance(replicates, str) or not np.iterable(replicates):
        raise ProficioError(f"replicates must be a list of column names; got {replicates!r}.")
    names = tuple(map(str, replicates))
    if duplicates := sorted(name for name, count in Counter(names).items() if count > 1):
        raise ProficioError(f"replicates names {format_values(duplicates)} more than once.")
    return names


def _count_replicates(replicates: Sequence[str]) -> int:
    count = len(_parse_replicate_names(replicates))
    if count < 2:
        raise ProficioError(f"This scheme needs at least 2 replicate weights; got {count}.")
    return count
