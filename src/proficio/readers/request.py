"""The arguments that every agency's reader takes: columns, countries, encoding and scoring."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd

from proficio.codebook import Variable, format_code
from proficio.conditioning.column_roles import COUNTRY_NAME, SCHOOL_NAME
from proficio.data.column_patterns import has_wildcard
from proficio.data.scoring_rules import NONRESPONSE_COUNT_COLUMNS, ScoringRule
from proficio.errors import ProficioError, format_values
from proficio.io.options import ParseOptions
from proficio.io.raw_table import TableSelection
from proficio.names import CaseInsensitiveIndex
from proficio.numerics.arrays import Mask
from proficio.options.choices import parse_choice
from proficio.options.study import NonresponseTreatment, ScoringMode
from proficio.readers.arguments import ColumnPatterns, Countries, as_list
from proficio.readers.drawn import DRAWN_PV_PATTERN
lazy from proficio.readers.conventions import Conventions

_NAMED_GROUP = re.compile(r"\(\?P<\w+>")
# The columns that analyses find by their names, so that a command cannot list them.
_ROLE_NAME = re.compile(
    f"{COUNTRY_NAME.pattern}|{SCHOOL_NAME.pattern}|(id_?)?(book(let)?|form)(_?id)?|doorstep",
    re.IGNORECASE,
)
_MIN_SUGGESTION_SIMILARITY = 0.75


class OptionalColumns(list[str]):
    """Column names that a command may need. It is not an error if the files lack some."""


class ReadRequest:
    """Selects the columns and rows of each file, and records what the files contain.

    After reading, `check_countries` and `check_columns` report what was requested but not seen.
    The arguments are those of the agencies' readers.
    """

    def __init__(
        self,
        *,
        columns: ColumnPatterns | None,
        countries: Countries | None = None,
        encoding: str | None = None,
        scoring: ScoringMode | None = None,
        omitted: NonresponseTreatment | None = None,
        not_reached: NonresponseTreatment | None = None,
    ) -> None:
        self.countries = [format_code(country).strip() for country in as_list(countries)]
        self.encoding = encoding
        self.scoring = None if scoring is None else parse_choice("scoring", scoring, ScoringMode)
        self._parse_options = ParseOptions(encoding=encoding)
        self._columns = None if columns is None else [str(name) for name in as_list(columns)]
        self._requested_keys = {name.upper() for name in self._columns or ()}
        self._wildcards = list(filter(has_wildcard, self._requested_keys))
        self._are_columns_optional = isinstance(columns, OptionalColumns)
        self._omitted, self._not_reached = omitted, not_reached
        self._seen_columns: dict[str, None] = {}  # an ordered set
        self._is_selected_by_code: dict[str, bool] = {}
        self._matched_countries: set[str] = set()

    def build_selection(
        self,
        required_patterns: Iterable[str],
        country_column: str = "",
        *,
        required_names: Iterable[str] = (),
    ) -> TableSelection:
        """Return the selection for one file.

        Args:
            required_patterns: Regular expressions for the upper-case names of the columns that are
                read in addition to the requested ones.
            country_column: The column that selects the requested countries' rows, if any.
            required_names: Further columns to read, by name in any letter case.
        """
        required_keys = set(map(str.upper, required_names))
        # Named groups become non-capturing, because a name may occur only once in the union.
        required = re.compile(
            "|".join(
                _NAMED_GROUP.sub("(?:", f"(?:{pattern})")
                for pattern in (*required_patterns, DRAWN_PV_PATTERN)
            )
        )

        def filter_columns(names: list[str]) -> list[str]:
            self._seen_columns.update(dict.fromkeys(names))
            similar = self._find_similar_columns(names) if self._are_columns_optional else set()
            return [
                name
                for name in names
                if name.upper() in required_keys
                or required.fullmatch(name.upper())
                or self.is_requested(name)
                or name.upper() in similar
                or (self._are_columns_optional and _ROLE_NAME.fullmatch(name))
            ]

        selects_rows = bool(country_column and self.countries)
        return TableSelection(
            column_filter=None if self._columns is None else filter_columns,
            key_column=country_column if selects_rows else "",
            row_filter=self._filter_country_rows if selects_rows else None,
            options=self._parse_options,
        )

    def _find_similar_columns(self, names: list[str]) -> set[str]:
        """Return the names that resemble an absent one, so that a later error can suggest them."""
        available = {name.upper() for name in names}
        absent = self._requested_keys - available - set(map(str.upper, NONRESPONSE_COUNT_COLUMNS))
        return {
            name
            for pattern in absent
            for name in get_close_matches(pattern, available, cutoff=_MIN_SUGGESTION_SIMILARITY)
        }

    def _filter_country_rows(self, column: np.ndarray, variable: Variable) -> Mask:
        indices, codes = pd.factorize(column)
        is_selected = [
            self.match_country(format_code(code), variable.values.get(code, ""))
            for code in codes.tolist()
        ]
        return np.array([*is_selected, False])[indices]

    def is_requested(self, name: str) -> bool:
        """Return whether `columns` includes the variable, by its name or by a wildcard."""
        if self._columns is None or name.upper() in self._requested_keys:
            return True
        return any(fnmatchcase(name.upper(), pattern) for pattern in self._wildcards)

    def select_totals(self, conventions: Conventions) -> dict[str, str]:
        """Return the requested process totals, each with the pattern of its summands."""
        totals = conventions["totals"]
        return {name: pattern for name, pattern in totals.items() if self.is_requested(name)}

    def match_country(self, code: str, name: str | None = None) -> bool:
        """Record that the files have a country, and return whether to read it."""
        spellings = {code.casefold()} if name is None else {code.casefold(), name.casefold()}
        matches = [country for country in self.countries if country.casefold() in spellings]
        self._matched_countries.update(matches)
        # Only some files label the codes, so a match by name is remembered for the code.
        self._is_selected_by_code[code] = self._is_selected_by_code.get(code) or bool(matches)
        return self._is_selected_by_code[code] or not self.countries

    def check_countries(self) -> None:
        """Raise a `ProficioError` if a requested country was in no file."""
        absent = [country for country in self.countries if country not in self._matched_countries]
        if absent:
            raise ProficioError(
                f"There is no country {format_values(absent)} here. The files have "
                f"{format_values(self._is_selected_by_code, 100)}."
            )

    def check_columns(self, created_names: Iterable[str]) -> None:
        """Raise a `ProficioError` if a requested column is in no file nor in `created_names`."""
        if self._columns is None or self._are_columns_optional:
            return
        names = list(dict.fromkeys([*self._seen_columns, *created_names]))
        for pattern in self._columns:
            if not any(_matches_pattern(name, pattern) for name in names):
                CaseInsensitiveIndex(names, "variable").find(pattern)  # raises with suggestions

    def resolve_scoring_rule(
        self, conventions: Conventions, *, has_parameters: bool
    ) -> ScoringRule | None:
        """Return the scoring rule, or None if the answers stay raw.

        The default is the agency's rule for proficiency, under which it drew the PVs. Items without
        parameters stay raw if `columns` names neither a subject nor a nonresponse count, and no
        treatment of nonresponse is passed.
        """
        if self.scoring is not None:
            mode = self.scoring
        elif (
            has_parameters
            or self._omitted
            or self._not_reached
            or any(map(self.is_requested, NONRESPONSE_COUNT_COLUMNS))
            or (not self._are_columns_optional and self._requests_scale(conventions))
        ):
            mode = "proficiency"
        else:
            mode = "raw"
        if mode == "raw":
            return None
        return ScoringRule(
            omitted=self._omitted or conventions[mode]["omitted"],
            not_reached=self._not_reached or conventions[mode]["not_reached"],
        )

    def _requests_scale(self, conventions: Conventions) -> bool:
        return any(map(self.is_requested, conventions["subjects"].values()))


def _matches_pattern(name: str, pattern: str) -> bool:
    name, pattern = name.upper(), pattern.upper()
    return name == pattern or (has_wildcard(pattern) and fnmatchcase(name, pattern))
