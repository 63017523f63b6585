"""A fit's draws as plausible values (PVs) of a study, with their provenance."""

from collections.abc import Sequence

from proficio.data.provenance import PlausibleValueProvenance
from proficio.data.study import Study
from proficio.models.normality import NONNORMAL_OPTION
from proficio.models.posteriors import StudentPosteriors
from proficio.numerics.arrays import Floats


def attach_plausible_values(
    students: StudentPosteriors, scores: dict[str, Floats], nonnormal_scales: Sequence[str]
) -> Study:
    """Return the students' study with `scores` as PVs, and with notes on the empty rows."""
    data = students.model_data
    study, specification, terms = data.study, data.specification, data.encoding.terms
    slope_variables = data.random_encoding.terms.variables if data.random_encoding else ()
    names = [*terms.variables, *specification.cluster, *slope_variables]
    outcomes = specification.formula.partition("~")[0].strip()
    if data.times is not None:
        outcomes = " + ".join(data.item_scales)
    optional: dict[str, object] = {
        "random_terms": specification.has_random_slopes and specification.random_terms,
        "distribution": specification.distribution != "normal" and specification.distribution,
        "response_times": specification.response_times,
        NONNORMAL_OPTION: {scale: [] for scale in nonnormal_scales},
    }
    options = frozendict(
        group=specification.group_variables,
        cluster=list(specification.cluster),
        shrink=list(specification.shrink),
        min_responses=int(specification.min_responses),
        **{name: value for name, value in optional.items() if value},
    )
    provenance = PlausibleValueProvenance(
        f"{outcomes} ~ {terms.text}", study.get_source_variables(names), options
    )
    result = study.with_plausible_values(scores, provenance)
    notes = [
        f"{count:,} rows have no plausible values: {reason}."
        for reason, count in students.count_missing_rows().items()
    ]
    return result.replace(notes=dict.fromkeys([*study.notes, *notes])) if notes else result
