"""`compute_rater_agreement`: how often two raters give the same work the same score."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from proficio.data.rater_design import RATER, index_facet_combinations, list_facets
from proficio.errors import ProficioError
from proficio.names import CaseInsensitiveIndex, as_names
from proficio.numerics.arrays import Floats, Ints
from proficio.review.inputs import read_sample
from proficio.review.result import DiagnosticResult, build_result
from proficio.review.sample import ReviewSample, divide
from proficio.scoring.scale_responses import StudySource

PAIR, OTHER_RATER = "pair", "other_rater"


def compute_rater_agreement(
    scale: str, study: StudySource, *, by: str | Sequence[str] | None = None
) -> DiagnosticResult:
    """Compare the scores that different raters gave the same work. It needs no model.

    Every two ratings of one student on the same task and criterion count as one pair, with the
    student's weight.

    Args:
        scale: One scale.
        study: The ratings, as from `read_ratings`, or their calibration.
        by: Facets or student variables whose levels get separate rows. `rater` compares each rater
            with all others, and `pair` with each other one. By default the tasks and criteria;
            `[]` gives one row.

    Returns:
        A table with the number of pairs `n`; the shares that agree `exact`ly, and within one
        score (`adjacent`); Cohen's `kappa`, and `weighted_kappa` with quadratic weights; and the
        `correlation`. Unless a row is a rater's, a pair counts in both orders, so the last two are
        an intraclass correlation. A rater's row has the mean `difference` from the other scores.

    Raises:
        ProficioError: If the items have no property `rater`, a name in `by` is unknown, or no work
            has two raters.

    Examples:
        >>> import proficio as pf
        >>> scores = {"id": range(4), "A": [1, 2, 3, 3], "B": [1, 2, 2, 3]}
        >>> study = pf.read_ratings(scores, rater=None, scores=["A", "B"])
        >>> table = pf.compute_rater_agreement("theta", study, by="pair").table()
        >>> table[["rater", "other_rater", "exact", "kappa", "difference"]].round(2)
          rater other_rater  exact  kappa  difference
        0     A           B   0.75   0.64        0.25
    """
    sample = read_sample(scale, study)
    overall = tabulate_agreement(sample, [])
    if overall.empty:
        raise ProficioError(f"No work on {sample.scale} has scores from two different raters.")
    keys = list_facets(get_rated_items(sample)) if by is None else as_names(by)
    table = tabulate_agreement(sample, keys)
    return build_result("Rater agreement", sample, table, [describe_agreement(overall)])


def get_rated_items(sample: ReviewSample) -> pd.DataFrame:
    """Return the item table's first row for each of the sample's items, which must have raters."""
    table = sample.responses.item_index.version_table.frame
    if RATER not in table or table[RATER].isna().all():
        raise ProficioError(
            f"The items of {sample.scale} have no property {RATER!r}. Read the ratings with "
            "pf.read_ratings, or add that column to the item table."
        )
    return table.drop_duplicates("item").set_index("item").reindex(sample.item_names).reset_index()


def describe_agreement(overall: pd.DataFrame) -> str:
    """Return one sentence on the table without keys."""
    if overall.empty:
        return "No work has scores from two raters."
    row = overall.iloc[0]
    return (
        f"Of {row['n']:,.0f} pairs of ratings, {row['exact']:.1%} agree exactly and "
        f"{row['adjacent']:.1%} within one score. The quadratic weighted kappa is "
        f"{row['weighted_kappa']:.2f}."
    )


def tabulate_agreement(sample: ReviewSample, by: Sequence[str]) -> pd.DataFrame:
    """Return the table of `compute_rater_agreement`, without the groups that have no pair."""
    items, names = get_rated_items(sample), [name.casefold() for name in by]
    sample = sample.select_entries(items[RATER].notna().to_numpy()[sample.items])
    is_by_pair, is_by_rater = PAIR in names, PAIR in names or RATER in names
    keys, groups = _index_groups(sample, items, [RATER if n.casefold() == PAIR else n for n in by])
    rater_of_item, rater_names = pd.factorize(items[RATER], sort=True)
    raters, size = rater_of_item[sample.items], int(sample.max_scores.max()) + 1
    works = sample.persons * len(items) + index_facet_combinations(items)[sample.items]

    def count_pairs(weights: Floats) -> sparse.coo_array:
        """Sum over ordered pairs, by (group, score) and (other rater, other score)."""
        first = groups * size + sample.scores, len(keys) * size
        second = raters * is_by_pair * size + sample.scores, len(rater_names) * size
        # The pairs within one rater are taken out: a rating with itself, and repeated ratings.
        return (
            _sum_products(works, first, second, weights)
            - _sum_products(works * len(rater_names) + raters, first, second, weights)
        ).tocoo()

    counts, sums = count_pairs(np.ones(len(works))), count_pairs(sample.entry_weights)
    cells, pair_counts = _collect_tables(counts, size)
    confusion = _collect_tables(sums, size, cells)[1]
    group_of_cell, other_raters = np.divmod(cells, len(rater_names))
    table = keys.iloc[group_of_cell].reset_index(drop=True)
    if is_by_pair:
        table[OTHER_RATER] = rater_names[other_raters]
    table["n"] = pair_counts.sum(axis=(1, 2)).astype(int) // (1 if is_by_rater else 2)
    table = table.assign(**_compute_statistics(confusion))
    if is_by_pair:
        table = table[rater_names.get_indexer(table[RATER]) < other_raters].reset_index(drop=True)
    return table if is_by_rater else table.drop(columns="difference")


def _index_groups(
    sample: ReviewSample, items: pd.DataFrame, by: Sequence[str]
) -> tuple[pd.DataFrame, Ints]:
    """Return the distinct values of `by`, which may be missing, and each entry's row of them."""
    properties, columns = CaseInsensitiveIndex(items.columns, "facet"), {}
    for name in by:
        if name in properties:
            values, indices = items[properties.find(name)], sample.items
        else:
            values, indices = sample.study.column(name), sample.row_indices[sample.persons]
        columns[values.name] = pd.Categorical(values).take(indices)
    if not columns:
        return pd.DataFrame(index=range(1)), np.zeros(len(sample.items), np.intp)
    grouped = pd.DataFrame(columns).groupby(list(columns), observed=True, dropna=False)
    keys = grouped.size().index.to_frame(index=False).astype(object).infer_objects()
    return keys, grouped.ngroup().to_numpy()


def _sum_products(
    units: Ints, first: tuple[Ints, int], second: tuple[Ints, int], weights: Floats
) -> sparse.csr_array:
    """Sum `weights` over the ordered pairs of entries in a unit, by two labels and their counts."""
    rows, distinct = pd.factorize(units)
    left = sparse.csr_array((weights, (first[0], rows)), shape=(first[1], len(distinct)))
    right = sparse.csr_array((np.ones(len(rows)), (rows, second[0])), (len(distinct), second[1]))
    return left @ right


def _collect_tables(
    sums: sparse.coo_array, size: int, cells: Ints | None = None
) -> tuple[Ints, Floats]:
    """Return the indices of the blocks of `sums`, by default all that are not 0, and the blocks."""
    (rows, scores), (columns, other_scores) = (np.divmod(each, size) for each in sums.coords)
    blocks = rows.astype(np.intp) * (sums.shape[1] // size) + columns
    cells = np.unique(blocks) if cells is None else cells
    indices = pd.Index(cells).get_indexer(pd.Index(blocks))
    # Other blocks, which hold only rounding errors, go to an extra last one.
    tables = np.zeros((len(cells) + 1, size, size))
    tables[indices, scores, other_scores] = sums.data
    return cells, tables[:-1]


def _compute_statistics(confusion: Floats) -> dict[str, Floats]:
    """Return the statistics of each table of weights, shape (table_count, size, size)."""
    observed = confusion / confusion.sum(axis=(1, 2), keepdims=True)
    first, second, scores = observed.sum(axis=2), observed.sum(axis=1), np.arange(observed.shape[1])
    expected, differences = first[:, :, None] * second[:, None], scores[:, None] - scores

    def compute_kappa(loss: np.ndarray) -> Floats:
        return 1 - divide(np.tensordot(observed, loss), np.tensordot(expected, loss).round(12))

    variances = [(each @ scores**2 - (each @ scores) ** 2).round(12) for each in (first, second)]
    covariance = np.tensordot(observed - expected, np.outer(scores, scores))
    return {
        "exact": np.tensordot(observed, differences == 0),
        "adjacent": np.tensordot(observed, np.abs(differences) <= 1),
        "kappa": compute_kappa(differences != 0),
        "weighted_kappa": compute_kappa(differences**2),
        "correlation": divide(covariance, np.sqrt(variances[0] * variances[1])),
        "difference": np.tensordot(observed, differences),
    }
