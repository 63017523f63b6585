"""Cut scores, which apply only to scores on the metric that they were set on."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from proficio.errors import ProficioError
from proficio.irt.metrics import is_compatible
from proficio.names import CaseInsensitiveIndex

type Bounds = Mapping[str, float]


@dataclass(frozen=True)
class CutScores:
    """The lower bound of each level by scale, and the metric of the scales that name one."""

    bounds: frozendict[str, Bounds] = frozendict()
    metrics: frozendict[str, str] = frozendict()

    def select_applicable(self, score_metrics: Mapping[str, str]) -> dict[str, Bounds]:
        """Return the bounds of the scales whose scores are on a compatible metric."""
        return {
            scale: bounds
            for scale, bounds in self.bounds.items()
            if is_compatible(self.metrics.get(scale), score_metrics.get(scale))
        }

    def get_bounds(self, scale: str, score_metrics: Mapping[str, str]) -> Bounds:
        """Return the bounds of `scale`, or raise an error that says why none apply."""
        scales = CaseInsensitiveIndex(self.bounds, "scale")
        if scale not in scales:
            raise ProficioError(f"The study has no cut scores for {scale!r}. Give cuts=[...].")
        scale = scales.find(scale)
        if not is_compatible(self.metrics.get(scale), score_metrics.get(scale)):
            raise ProficioError(
                f"The study's cut scores for {scale!r} are on the metric {self.metrics[scale]!r} "
                f"and do not apply to its scores, which are on {score_metrics[scale]!r}. Link the "
                "items to that metric, or give cuts=[...]."
            )
        return self.bounds[scale]

    def replace_bounds(
        self, bounds: Mapping[str, Bounds], score_metrics: Mapping[str, str]
    ) -> CutScores:
        """Return `bounds` in place of the applicable ones. Unchanged entries keep their metric.

        Passing an inapplicable entry again is the user's statement that it applies.
        """
        applicable = self.select_applicable(score_metrics)
        retained = {
            scale: levels
            for scale, levels in self.bounds.items()
            if scale not in applicable and scale not in bounds
        }
        unchanged = {scale for scale in applicable if bounds.get(scale) is applicable[scale]}
        metrics = {
            scale: metric
            for scale, metric in self.metrics.items()
            if scale in retained or scale in unchanged
        }
        return CutScores(frozendict({**bounds, **retained}), frozendict(metrics))

    def bind_metrics(self, metrics: Mapping[str, str]) -> CutScores:
        """Return these cut scores with `metrics` for the scales that name none yet."""
        unnamed = {scale: name for scale, name in metrics.items() if scale in self.bounds}
        return replace(self, metrics=frozendict(unnamed) | self.metrics)
