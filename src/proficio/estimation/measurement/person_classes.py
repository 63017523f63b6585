"""Merges persons whose posteriors are equal at all parameters, so that a fit visits each once.

Such persons have the same covariates and group, and either the same responses or, on items with a
sufficient score, the same items and total score. Their log-likelihood curves differ by constants,
so a person with their mean responses and total weight contributes exactly their sum.
"""

from dataclasses import replace

import numpy as np

from proficio.estimation.measurement.base import MergedPersons
from proficio.estimation.measurement.responses import ResponsesByPerson
from proficio.estimation.sample import ModelSample
from proficio.irt.families import SLOPE
from proficio.irt.probabilities import ItemParameters
from proficio.numerics.arrays import Floats, Floats32, Ints, Mask, UInts64
from proficio.runtime.allocation import allocate
from proficio.runtime.jit import compile_inline, compile_kernel

# Merging costs about one evaluation, and a mean response has an entry for each category.
_MIN_RESPONSE_COUNT = 4000
_MAX_CLASS_SHARE = 0.4
# The constants of Steele, Lea and Flood's (2014) SplitMix64.
_INCREMENT, _FIRST_MULTIPLIER, _SECOND_MULTIPLIER = np.array(
    [0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64
)


def merge_equivalent_persons(
    responses: ResponsesByPerson,
    sample: ModelSample,
    items: ItemParameters,
    has_sufficient_score: Mask,
) -> MergedPersons | None:
    """Return one person for each class, or None if that would save little.

    `has_sufficient_score` marks the versions whose score counts only times their fixed slope.
    """
    has_fractions = len(responses.entry_weights) > 0
    is_small = len(responses.category_rows) < _MIN_RESPONSE_COUNT
    if is_small or has_fractions or sample.clusters is not None:
        return None
    class_of_person = np.empty(responses.person_count, np.intp)
    representatives = np.empty(int(_MAX_CLASS_SHARE * responses.person_count), np.intp)
    class_count = _classify_persons(
        indptr=responses.indptr,
        category_rows=responses.category_rows,
        category_indptr=items.category_indptr,
        has_sufficient_score=has_sufficient_score,
        slope_bits=items.values[:, SLOPE].copy().view(np.uint64),
        covariate_bits=np.ascontiguousarray(sample.model_matrix, float).view(np.uint64),
        # A weight of 0 leaves a person out of the fit, so such persons have their own classes.
        labels=2 * sample.group_index + (sample.weights > 0),
        class_of_person=class_of_person,
        representatives=representatives,
    )
    if not class_count:
        return None
    representatives = representatives[:class_count]
    merged_sample = replace(
        sample,
        model_matrix=sample.model_matrix[representatives],
        weights=np.bincount(class_of_person, sample.weights),
        group_index=sample.group_index[representatives],
    )
    if np.count_nonzero(has_sufficient_score):
        weights = np.where(sample.weights > 0, sample.weights, 1.0)
        row_count = int(items.category_indptr[-1])
        merged_responses = _compute_mean_responses(responses, class_of_person, weights, row_count)
    else:
        merged_responses = responses.select_persons(representatives)
    return MergedPersons(merged_responses, merged_sample, class_of_person)


def _compute_mean_responses(
    responses: ResponsesByPerson, class_of_person: Ints, weights: Floats, row_count: int
) -> ResponsesByPerson:
    """Return each class's weighted share of responses in each of `row_count` category rows."""
    totals = np.bincount(class_of_person, weights)
    indptr = np.zeros(len(totals) * responses.site_count + 1, np.int64)
    rows = np.empty(min(len(responses.category_rows), len(totals) * row_count), np.int32)
    means = np.empty(len(rows), np.float32)
    entry_count = _sum_class_responses(
        indptr=responses.indptr,
        category_rows=responses.category_rows,
        class_of_person=class_of_person,
        shares=weights / totals[class_of_person],
        class_count=len(totals),
        row_count=row_count,
        new_indptr=indptr,
        new_rows=rows,
        new_weights=means,
    )
    return ResponsesByPerson(
        len(totals), responses.site_count, indptr, rows[:entry_count], means[:entry_count]
    )


@compile_inline
def _mix_bits(bits: np.uint64) -> np.uint64:
    """Return a pseudorandom function of `bits`."""
    bits += _INCREMENT
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST_MULTIPLIER
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND_MULTIPLIER
    return bits ^ (bits >> np.uint64(31))


@compile_kernel
def _classify_persons(
    indptr: Ints,
    category_rows: Ints,
    category_indptr: Ints,
    has_sufficient_score: Mask,
    slope_bits: UInts64,
    covariate_bits: UInts64,
    labels: Ints,
    class_of_person: Ints,
    representatives: Ints,
) -> int:
    """Number the distinct 64-bit hashes of the persons, and fill the last two arrays.

    Returns the number of classes, or 0 if they do not fit in `representatives`.
    """
    codes = allocate(np.uint64, category_indptr[-1])
    for version in range(len(slope_bits)):
        first_row = category_indptr[version]
        for row in range(first_row, category_indptr[version + 1]):
            codes[row] = _mix_bits(np.uint64(row + 1))
            if has_sufficient_score[version] and row > first_row:
                codes[row] = codes[row - 1] + _mix_bits(slope_bits[version])

    person_count, class_count = len(labels), 0
    site_count = (len(indptr) - 1) // person_count
    # A hash table with linear probing. A slot holds a class plus 1, or 0 if it is free.
    slots, keys = allocate(np.intp, person_count), allocate(np.uint64, person_count)
    for person in range(person_count):
        key = np.uint64(labels[person])
        for column in range(covariate_bits.shape[1]):
            key = _mix_bits(key) + covariate_bits[person, column]
        for cell in range(person * site_count, (person + 1) * site_count):
            key = _mix_bits(key)
            for entry in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
                key += codes[np.uint64(category_rows[entry])]
        slot = np.intp(_mix_bits(key) % np.uint64(person_count))
        while slots[slot] and keys[slot] != key:
            slot = (slot + 1) % person_count
        if not slots[slot]:
            if class_count == len(representatives):
                return 0
            representatives[class_count] = person
            class_count += 1
            slots[slot], keys[slot] = class_count, key
        class_of_person[person] = slots[slot] - 1
    return class_count


@compile_kernel
def _sum_class_responses(
    indptr: Ints,
    category_rows: Ints,
    class_of_person: Ints,
    shares: Floats,
    class_count: int,
    row_count: int,
    new_indptr: Ints,
    new_rows: Ints,
    new_weights: Floats32,
) -> int:
    """Sum the `shares` of each class's responses into the last three arrays; count the entries."""
    site_count, entry_count = (len(new_indptr) - 1) // class_count, 0
    # A linked list of each class's persons. A link is a person plus 1, or 0 at the end.
    first_links, next_links = allocate(np.intp, class_count), allocate(np.intp, len(shares))
    for person in range(len(shares)):
        next_links[person] = first_links[class_of_person[person]]
        first_links[class_of_person[person]] = person + 1
    sums, last_cells = allocate(np.float64, row_count), allocate(np.intp, row_count)
    for new_cell in range(1, len(new_indptr)):
        person_class, site = divmod(new_cell - 1, site_count)
        link = first_links[person_class]
        while link:
            cell = (link - 1) * site_count + site
            for entry in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
                row = np.uint64(category_rows[entry])
                if last_cells[row] != new_cell:
                    last_cells[row], sums[row], new_rows[entry_count] = new_cell, 0.0, row
                    entry_count += 1
                sums[row] += shares[link - 1]
            link = next_links[link - 1]
        for new_entry in range(new_indptr[new_cell - 1], entry_count):
            new_weights[new_entry] = sums[new_rows[new_entry]]
        new_indptr[new_cell] = entry_count
    return entry_count
