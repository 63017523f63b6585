"""Scored responses, read from a study's item columns into a sparse layout."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from proficio.errors import ProficioError, format_values
from proficio.io.numeric_columns import convert_to_floats
from proficio.numerics.arrays import Floats, Ints, Mask
from proficio.runtime.jit import compile_kernel
from proficio.runtime.parallel import map_chunks

# Threads gain only on columns that are long enough to outweigh the Python code between them.
_MIN_ROWS_FOR_THREADS = 100_000
_BLOCKS_PER_CHUNK = 8
# Up to this many rows and cells, one copy of the frame is faster than a series for each item.
_MAX_COPIED_ROWS, _MAX_COPIED_CELLS = 8_000, 2_000_000
_MAX_ITEMS_IN_MESSAGE = 4


@dataclass(frozen=True)
class ResponsesByItem:
    """The non-missing responses, as a persons x items matrix in compressed sparse column form.

    Attributes:
        item_names: The data's column for each item.
        person_count: The number of persons, including those without responses.
        indptr: Item j has the entries `indptr[j]` to `indptr[j + 1]`.
        person_indices: The person of each entry, ascending within an item.
        scores: The score of each entry.
    """

    item_names: tuple[str, ...]
    person_count: int
    indptr: Ints
    person_indices: NDArray[np.int32]
    scores: NDArray[np.float32]

    def compute_checksum(self) -> int:
        """Return a CRC of who scored on each item. As a seed, it differs between samples."""
        checksum = 0
        for index in range(len(self.item_names)):
            person_indices, scores = self.get_item_responses(index)
            checksum = zlib.crc32(person_indices[scores >= 1].astype("<i8").tobytes(), checksum)
        return checksum

    def get_item_responses(self, item: int) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        """Return views of the person indices and the scores of the item at index `item`."""
        entries = slice(self.indptr[item], self.indptr[item + 1])
        return self.person_indices[entries], self.scores[entries]

    @cached_property
    def score_ranges(self) -> NDArray[np.float32]:
        """Each item's lowest and highest score, or 0 and 0 without any. Shape (item_count, 2)."""
        ranges, is_answered = (
            np.zeros((len(self.item_names), 2), np.float32),
            np.diff(self.indptr) > 0,
        )
        for column, function in enumerate((np.minimum, np.maximum)):
            ranges[is_answered, column] = function.reduceat(
                self.scores, self.indptr[:-1][is_answered]
            )
        return ranges

    @cached_property
    def response_counts(self) -> Ints:
        """The number of responses of each person."""
        counts = np.zeros(self.person_count, np.intp)
        # np.bincount would copy the indices to 64 bits.
        np.add.at(counts, self.person_indices, 1)
        return counts


def read_responses(
    data: pd.DataFrame, columns: Sequence[str], rows: Mask | None = None
) -> ResponsesByItem:
    """Read the non-missing cells of `columns`.

    Each column of a large table is converted twice, to count and then to collect its responses, so
    that no dense copy of the table is allocated.

    Args:
        data: One row for each person.
        columns: The items' columns.
        rows: The rows to read, which are numbered from 0 in the result. By default all.
    """
    row_mask = np.ones(len(data), dtype=bool) if rows is None else rows
    person_of_row = np.where(row_mask, row_mask.cumsum() - 1, -1).astype(np.int32)
    blocks = _select_blocks(data, columns)
    block_size = len(columns) if len(blocks) == 1 else 1
    indptr = np.zeros(len(columns) + 1, np.intp)

    def count_chunk(start: int, stop: int) -> None:
        for block in range(start, stop):
            counts = indptr[1 + block * block_size :]
            _count_responses(_convert_scores(blocks[block]), person_of_row, counts)

    def collect_chunk(start: int, stop: int) -> None:
        for block in range(start, stop):
            _collect_responses(
                _convert_scores(blocks[block]),
                person_of_row,
                indptr[block * block_size :],
                responses.person_indices,
                responses.scores,
            )

    chunk_size = _BLOCKS_PER_CHUNK if len(data) > _MIN_ROWS_FOR_THREADS else len(blocks)
    map_chunks(count_chunk, len(blocks), chunk_size)
    indptr = indptr.cumsum()
    responses = ResponsesByItem(
        item_names=tuple(columns),
        person_count=int(row_mask.sum()),
        indptr=indptr,
        person_indices=np.empty(indptr[-1], np.int32),
        scores=np.empty(indptr[-1], np.float32),
    )
    map_chunks(collect_chunk, len(blocks), chunk_size)
    return responses


def validate_scores(responses: ResponsesByItem, max_scores: Ints) -> None:
    """Reject scores outside 0..`max_scores`, and fractional scores on polytomous items."""
    problems = []
    lowest, highest = responses.score_ranges.T
    is_outside = (lowest < 0) | (highest > max_scores)
    for item in np.flatnonzero(is_outside | (max_scores > 1)).tolist():
        (_, scores), max_score = responses.get_item_responses(item), max_scores[item]
        if is_outside[item] or (scores != scores.round()).any():
            allowed = "0 to 1" if max_score == 1 else f"the whole scores 0 to {max_score}"
            observed = format_values(np.unique(scores).astype(float))
            name = responses.item_names[item]
            problems.append(f"Item {name!r} allows {allowed}, but has {observed}.")
    if not problems:
        return
    sentences = problems[:_MAX_ITEMS_IN_MESSAGE]
    if omitted_count := len(problems) - len(sentences):
        sentences.append(f"{omitted_count} more items have invalid scores.")
    sentences.append("Score from 0, and leave a cell empty where the item was not presented.")
    raise ProficioError(" ".join(sentences))


def _select_blocks(data: pd.DataFrame, names: Sequence[str]) -> list[Floats] | list[pd.Series]:
    """Return all columns as one array (item_count, row_count), or else each as a series."""
    if len(data) <= _MAX_COPIED_ROWS and len(data) * len(names) <= _MAX_COPIED_CELLS:
        # Selecting columns takes longer than converting a few that are not items.
        frame = data if data.shape[1] < 2 * len(names) else data[list(names)]
        if all(dtype.kind in "biuf" for dtype in frame.dtypes.tolist()):
            index_of_name = {name: index for index, name in enumerate(frame.columns.tolist())}
            cells = frame.to_numpy(float).T
            return [cells[[index_of_name[name] for name in names]]]
    return [data[name] for name in names]


def _convert_scores(block: Floats | pd.Series) -> Floats:
    if isinstance(block, pd.Series):
        advice = "Score the answers first, with pf.read(..., keys=) or --keys."
        block = convert_to_floats(block, f"Item {block.name!r}", text_advice=advice)[None]
    return np.ascontiguousarray(block)


@compile_kernel
def _count_responses(block: Floats, person_of_row: NDArray[np.int32], counts: Ints) -> None:
    for item in range(len(block)):
        count = 0
        for row in range(len(person_of_row)):
            # A value differs from itself only if it is NaN.
            count += (block[item, row] == block[item, row]) & (person_of_row[row] >= 0)
        counts[item] = count


@compile_kernel
def _collect_responses(
    block: Floats,
    person_of_row: NDArray[np.int32],
    indptr: Ints,
    person_indices: NDArray[np.int32],
    scores: NDArray[np.float32],
) -> None:
    # Writing every row and advancing only after a response avoids an unpredictable branch.
    for item in range(len(block)):
        row, entry, stop = np.uint64(0), np.uint64(indptr[item]), np.uint64(indptr[item + 1])
        while entry < stop:
            score = block[item, row]
            person_indices[entry], scores[entry] = person_of_row[row], score
            entry += np.uint64((score == score) & (person_of_row[row] >= 0))
            row += np.uint64(1)
