"""The step that every analysis function ends with: from a request to a result."""

from collections.abc import Iterable

from proficio.analysis.engine.computation import compute_estimates
from proficio.analysis.engine.estimates import Estimates
from proficio.analysis.engine.request import AnalysisRequest
from proficio.analysis.engine.tables import EstimateKind


def run_analysis(
    request: AnalysisRequest,
    *,
    statistic: str,
    subject: str = "",
    kind: EstimateKind = "estimate",
    has_tests: bool = False,
    notes: Iterable[str] = (),
) -> Estimates:
    """Compute the estimates, and give them their title and notes.

    Args:
        request: The analysis.
        statistic: The start of the title. Only results that agree in it can be combined.
        subject: The rest of the title, such as the variables' names.
        kind: Selects the confidence intervals and the figure.
        has_tests: Whether the table has t tests against zero.
        notes: Further footnotes.
    """
    computed = compute_estimates(request)
    title = statistic + subject
    if computed.by:
        title += f" by {', '.join(computed.by)}"
    return Estimates(
        title=title,
        statistic=statistic,
        by=computed.by,
        statistic_keys=request.key_names,
        rows=computed.rows,
        pooled=computed.pooled,
        notes=tuple(dict.fromkeys([*computed.notes, *computed.warnings, *notes])),
        dropped=computed.dropped,
        kind=kind,
        has_tests=has_tests,
        request=request,
        sources=(computed.source,),
        metrics=request.metrics,
    )
