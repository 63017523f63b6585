"""The matrix of a questionnaire's contrasts, stored sparsely, and its products."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
lazy from scipy import sparse

from proficio.numerics.arrays import Floats, Floats32, Ints, Mask
lazy from proficio.conditioning import contrast_products as products
lazy from proficio.conditioning.encoding import EncodedVariable
lazy from proficio.runtime.parallel import map_chunks, sum_chunks

# A level with fewer fitted students gets no contrast among the principal components' inputs.
MIN_LEVEL_SIZE = 3
# Single-precision sums over more rows than this are continued in double precision.
_ROWS_PER_CHUNK = 8192
_NOT_STORED = -1


@dataclass(frozen=True)
class ContrastMatrix:
    """A (row_count, column_count) matrix of indicators and continuous variables.

    The indicator of a variable's most frequent level, its reference, is 1 minus those of the other
    levels, and is not stored. The stored columns are the continuous ones, and then the indicators.

    Attributes:
        continuous: Shape (continuous_count, row_count).
        indices: Shape (coded_count, row_count): the stored indicator of each variable that is 1,
            or -1 for none.
        indicator_sources: For each stored indicator, its row of `indices`.
        column_sources: For each column, its row of `indices` or else of `continuous`.
        column_codes: For each column that is an indicator, the value of `indices` where it is 1.
        is_indicator: Shape (column_count,); False for a continuous variable's column.
        column_variables: The variable that each column encodes.
        unused_variables: The variables without a column.
    """

    continuous: Floats32
    indices: NDArray[np.int32]
    indicator_sources: Ints
    column_sources: Ints
    column_codes: Ints
    is_indicator: Mask
    column_variables: tuple[str, ...]
    unused_variables: tuple[str, ...]

    @property
    def column_count(self) -> int:
        return len(self.is_indicator)

    @property
    def stored_count(self) -> int:
        return len(self.continuous) + len(self.indicator_sources)

    @property
    def is_reference(self) -> Mask:
        return self.is_indicator & (self.column_codes == _NOT_STORED)

    @cached_property
    def expansion(self) -> sparse.csr_array:
        """Shape (column_count, stored_count). A row is `expansion @ stored_row + is_reference`."""
        offset, is_reference = len(self.continuous), self.is_reference
        columns = np.flatnonzero(~is_reference)
        stored = np.where(self.is_indicator, offset + self.column_codes, self.column_sources)
        references = np.full(len(self.indices), _NOT_STORED)
        references[self.column_sources[is_reference]] = np.flatnonzero(is_reference)
        references = references[self.indicator_sources]
        subtracted = np.flatnonzero(references != _NOT_STORED)
        signs = np.repeat(np.array([1, -1], np.float32), [len(columns), len(subtracted)])
        entries = (
            np.r_[columns, references[subtracted]],
            np.r_[stored[columns], offset + subtracted],
        )
        return sparse.csr_array((signs, entries), shape=(self.column_count, self.stored_count))

    def to_dense(self, columns: Ints | slice = slice(None)) -> Floats:
        """Return `columns` as a dense matrix."""
        sources, is_indicator = self.column_sources[columns], self.is_indicator[columns]
        codes = self.column_codes[columns][is_indicator, None]
        dense = np.empty((len(sources), self.indices.shape[1]))
        dense[is_indicator] = self.indices[sources[is_indicator]] == codes
        dense[~is_indicator] = self.continuous[sources[~is_indicator]]
        return dense.T

    def sum_columns(self, row_weights: Floats) -> Floats:
        """Return `matrix.T @ row_weights.T`, for `row_weights` of shape (count, row_count)."""
        count = len(row_weights)

        def sum_chunk(start: int, stop: int) -> Floats:
            dense = products.allocate_padded_rows(stop - start, count)
            dense[:, :count] = row_weights[:, start:stop].T
            totals = products.allocate_padded_rows(self.stored_count, count)
            offset = len(self.continuous)
            totals[:offset] = self.continuous[:, start:stop] @ dense
            for rows, tile in _iter_tiles(start, stop):
                products.add_indicator_product(
                    self.indices, rows, dense[tile], totals[offset:], is_transposed=True
                )
            return totals[:, :count]

        totals = sum_chunks(sum_chunk, row_weights.shape[1], _ROWS_PER_CHUNK)
        return np.asarray(self.expansion @ totals + np.outer(self.is_reference, row_weights.sum(1)))

    def compute_stored_moments(self, weights: Floats) -> tuple[Floats32, Floats32]:
        """Return the weighted mean and covariance of the stored columns."""
        offset, count = len(self.continuous), self.stored_count
        # Equal weights become 1, whose sums are exact.
        weights = (weights / weights.max()).astype(np.float32)

        def sum_chunk(start: int, stop: int) -> Floats:
            gram = products.allocate_padded_rows(count, count)
            scaled = self.continuous[:, start:stop] * np.sqrt(weights[start:stop])
            gram[:offset, :offset] = scaled @ scaled.T
            # The index -1 writes to the padding, or to a continuous column that is set later.
            dense = products.allocate_padded_rows(products.TILE_SIZE, count + 1)
            row_starts = offset + dense.shape[1] * np.arange(len(dense), dtype=np.intp)
            for rows, _ in _iter_tiles(start, stop):
                size = len(weights[rows])
                dense[:] = 0
                dense.ravel()[self.indices[:, rows] + row_starts[:size]] = weights[rows]
                dense[:size, :offset] = (self.continuous[:, rows] * weights[rows]).T
                products.add_indicator_product(
                    self.indices,
                    rows,
                    dense,
                    gram[offset:],
                    is_transposed=True,
                    diagonal_offset=offset,
                )
            return gram[:, :count]

        gram = sum_chunks(sum_chunk, len(weights), _ROWS_PER_CHUNK).astype(np.float32)
        gram = np.where(np.tri(count, dtype=bool), gram, gram.T)
        total = np.float32(weights.sum(dtype=float))
        mean = np.r_[self.continuous @ weights, gram.diagonal()[offset:]] / total
        gram /= total
        gram -= np.outer(mean, mean)
        return mean, gram

    def multiply_stored(self, loadings: Floats32, intercepts: Floats32) -> Floats32:
        """Return `intercepts` plus the stored columns times `loadings` (stored_count, count)."""
        offset, count = len(self.continuous), loadings.shape[1]
        dense = products.allocate_padded_rows(self.stored_count, count, products.VECTOR_LOOP_WIDTH)
        dense[:, :count] = loadings
        result = products.allocate_padded_rows(self.indices.shape[1], dense.shape[1])

        def multiply_chunk(start: int, stop: int) -> None:
            for rows, _ in _iter_tiles(start, stop):
                np.matmul(self.continuous[:, rows].T, dense[:offset], out=result[rows])
                result[rows, :count] += intercepts
                products.add_indicator_product(self.indices, rows, dense[offset:], result[rows])

        map_chunks(multiply_chunk, len(result), _ROWS_PER_CHUNK)
        return result[:, :count]


def _iter_tiles(start: int, stop: int) -> Iterator[tuple[slice, slice]]:
    """Yield consecutive rows from `start` to `stop`, and the same rows counted from `start`."""
    for first in range(start, stop, products.TILE_SIZE):
        last = min(first + products.TILE_SIZE, stop)
        yield slice(first, last), slice(first - start, last - start)


def build_contrasts(
    variables: Sequence[EncodedVariable],
    is_fitted: Mask,
    *,
    min_level_size: int = 1,
    drop_reference: bool = False,
) -> ContrastMatrix:
    """Build a column for each continuous variable and an indicator for each level.

    Args:
        variables: The encoded variables.
        is_fitted: Shape (row_count,); the rows that count toward a level's size.
        min_level_size: A level with fewer fitted rows has no column, nor has one with all of them.
        drop_reference: Omit each variable's most frequent level, as a regression requires.
    """
    row_count, unfitted_rows = len(is_fitted), np.flatnonzero(~is_fitted)
    indices = np.empty((len(variables), row_count), np.int32)
    coded_count = 0
    continuous: list[Floats] = []
    indicator_sources: list[int] = []
    columns: list[tuple[int, int, bool]] = []  # the source, the code and whether an indicator
    column_variables: list[str] = []
    unused_variables = []
    for variable in variables:
        row_counts = np.bincount(variable.codes, minlength=variable.level_count)
        sizes = row_counts - np.bincount(variable.codes[unfitted_rows], minlength=len(row_counts))
        has_column = (sizes >= min_level_size) & (sizes < row_count - len(unfitted_rows))
        if variable.standardized is not None:
            has_column[-1] = False
        elif drop_reference:
            has_column[sizes.argmax()] = False
        if has_column.any():
            codes = _index_stored_levels(has_column, row_counts > 0, int(sizes.argmax()))
            stored_count = int(codes.max()) + 1
            codes[codes != _NOT_STORED] += len(indicator_sources)
            codes.take(variable.codes, out=indices[coded_count], mode="clip")
            columns += [(coded_count, code, True) for code in codes[has_column].tolist()]
            indicator_sources += [coded_count] * stored_count
            coded_count += 1
        if variable.standardized is not None:
            columns.append((len(continuous), 0, False))
            continuous.append(variable.standardized)
        elif not has_column.any():
            unused_variables.append(variable.name)
        column_variables += [variable.name] * (len(columns) - len(column_variables))
    column_sources, column_codes, is_indicator = np.array(columns, np.intp).reshape(-1, 3).T
    return ContrastMatrix(
        continuous=np.array(continuous, np.float32).reshape(-1, row_count),
        indices=indices[:coded_count],
        indicator_sources=np.array(indicator_sources, np.intp),
        column_sources=column_sources,
        column_codes=column_codes,
        is_indicator=is_indicator.astype(bool),
        column_variables=tuple(column_variables),
        unused_variables=tuple(unused_variables),
    )


def _index_stored_levels(has_column: Mask, is_present: Mask, reference: int) -> Ints:
    """Return each level's stored indicator, from 0.

    If `reference` has a column, the levels without one share an indicator, so that it is implied.
    """
    is_stored = has_column.copy()
    is_stored[reference] = False
    codes = np.where(is_stored, is_stored.cumsum(dtype=np.int32) - 1, np.int32(_NOT_STORED))
    if has_column[reference]:
        codes[is_present & ~has_column] = np.count_nonzero(is_stored)
    return codes
