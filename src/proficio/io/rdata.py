"""A data frame saved by R, with the labels and missing codes that its packages attach."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from rdata.parser import RObject, RObjectType, parse_file

from proficio.codebook import Code, Variable, format_code
from proficio.errors import ProficioError, format_values
from proficio.io.paths import wrap_read_errors
from proficio.io.raw_table import RawTable, list_codes_in_range

_LATIN1_FLAG, UTF8_FLAG = 1 << 2, 1 << 3


def read_r_file(path: Path, encoding: str | None = None) -> RawTable:
    """Read the one data frame in an .rdata or .rds file, at any depth of lists. No code is run.

    `encoding` decodes the strings that R did not mark as UTF-8 or Latin-1.
    """
    with wrap_read_errors(path, "an R data file"):
        decoder = RObjectDecoder(encoding or "utf-8")
        frames = list(decoder.find_frames(parse_file(path).object, path.stem))
        if len(frames) != 1:
            listed = format_values(name for name, _ in frames)
            advice = f": {listed}. Save one alone." if frames else "."
            raise ProficioError(
                f"{path.name} must hold one data frame, but has {len(frames)}{advice}"
            )
        frame = frames[0][1]
        names = decoder.get_attribute(frame, "names")
        if len(set(names)) < len(names):
            repeated = {name for name in names if names.count(name) > 1}
            raise ProficioError(
                f"{path.name} has more than one column called {format_values(repeated)}."
            )
        table = RawTable({}, {})
        for name, vector in zip(names, frame.value, strict=True):
            table.columns[name], table.codebook[name] = decoder.read_column(vector)
        return table


class RObjectDecoder:
    """Converts parsed R objects to arrays and codebook entries."""

    def __init__(self, encoding: str) -> None:
        self._encoding = encoding

    def find_frames(self, node: RObject, name: str) -> Iterator[tuple[str, RObject]]:
        if node.info.type is RObjectType.LIST:
            for key, child in self._read_pairlist(node).items():
                yield from self.find_frames(child, key)
        elif node.info.type is RObjectType.VEC:
            if "data.frame" in self.get_attribute(node, "class"):
                yield name, node
                return
            keys = self.get_attribute(node, "names") or range(1, len(node.value) + 1)
            for element, child in zip(keys, node.value, strict=True):
                yield from self.find_frames(child, f"{name}${element}")

    def get_attribute(self, node: RObject, name: str) -> list:
        attribute = self._read_pairlist(node.attributes).get(name)
        return [] if attribute is None else self._read_vector(attribute).tolist()

    def read_column(self, vector: RObject) -> tuple[np.ndarray, Variable]:
        """Read a column with the attributes of base R, haven, RALSA and lfactors."""
        column, attributes = self._read_vector(vector), self._read_pairlist(vector.attributes)

        def get_values(*names: str) -> list:
            vectors = (self._read_vector(attributes[name]) for name in names if name in attributes)
            return [value for values in vectors for value in values.tolist()]

        def get_labels(name: str) -> dict[Code, str]:
            names = self.get_attribute(attributes[name], "names") if name in attributes else []
            pairs = zip(get_values(name), names, strict=False)
            return {code: label for code, label in pairs if label and not pd.isna(code)}

        missing = [code for code in get_values("na_values", "missings") if code is not None]
        if "levels" in attributes:
            levels = get_values("levels")
            codes = _get_factor_codes(levels, get_values("llevels"))
            is_text = any(isinstance(code, str) for code in codes)
            lookup = np.array([None, *codes], dtype=object if is_text else float)
            column = lookup[np.nan_to_num(column).astype(np.intp)]
            pairs = zip(codes, levels, strict=True)
            labels = {code: level for code, level in pairs if code is not None and level}
        else:
            labels = get_labels("missings") | get_labels("labels")
        if bounds := get_values("na_range"):
            missing += list_codes_in_range(bounds[0], bounds[1], column, labels)
        label = next(filter(None, get_values("label", "variable.label")), "")
        return column, Variable(str(label), labels, tuple(missing))

    def _read_pairlist(self, node: RObject | None) -> dict[str, RObject]:
        pairs = {}
        while node is not None and node.info.type is RObjectType.LIST and node.tag is not None:
            symbol = node.tag.referenced_object or node.tag
            pairs[self._decode_string(symbol.value) or ""], node = node.value
        return pairs

    def _read_vector(self, vector: RObject) -> np.ndarray:
        if vector.info.type is RObjectType.STR:
            return np.array([self._decode_string(cell) for cell in vector.value], dtype=object)
        numbers = np.ma.filled(np.ma.asarray(vector.value).astype(float), np.nan)
        return np.where(np.isnan(numbers), np.nan, numbers)  # R's NA is a signalling NaN.

    def _decode_string(self, cell: RObject) -> str | None:
        """Decode one string. NA and the empty string are both None."""
        encoding = self._encoding
        if cell.info.gp & _LATIN1_FLAG:
            encoding = "latin-1"
        elif cell.info.gp & UTF8_FLAG:
            encoding = "utf-8"
        return cell.value.decode(encoding) if cell.value else None


def _get_factor_codes(levels: list[str | None], stated_codes: list[Code]) -> list[Code | None]:
    """Return each level's code, which is never its position. The empty level has none.

    The code is the one that lfactors states, the number that the level spells, or its text.
    """
    if len(stated_codes) == len(levels):
        return list(stated_codes)
    try:
        numbers = {level: float(level) for level in levels if level}
    except ValueError:
        return list(levels)
    if any(format_code(number) != level for level, number in numbers.items()):
        return list(levels)
    return [numbers.get(level or "") for level in levels]
