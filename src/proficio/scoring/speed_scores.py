"""Each person's speed, from the time parameters of a fitted model."""

from typing import cast

import numpy as np
import pandas as pd

from proficio.data.study import Study
from proficio.errors import ProficioError
from proficio.irt.scales import SPEED_SUFFIX
from proficio.names import CaseInsensitiveIndex
from proficio.options.scoring import ScoreMethod
lazy from proficio.models.calibration.result import Calibration
lazy from proficio.models.posteriors import StudentPosteriors, extend_posteriors
lazy from proficio.models.regression.result import Fit, get_fitted_model
lazy from proficio.models.response_times import extend_time_data
lazy from proficio.scoring.person_priors import PriorOption


def is_speed_scale(scale: str, study: Study) -> bool:
    """Return whether `scale` is the speed of a scale of `study`, and has no items itself."""
    if not str(scale).casefold().endswith(SPEED_SUFFIX):
        return False
    if not (isinstance(study, Study) and study.items is not None):
        return False
    scales = CaseInsensitiveIndex(study.items["scale"].unique(), "scale")
    return scale not in scales and scale.casefold().removesuffix(SPEED_SUFFIX) in scales


def compute_speed_scores(
    scale: str, study: Study, method: ScoreMethod, prior: PriorOption
) -> pd.DataFrame:
    """Return `score`'s table. The likelihood is normal, so `wle` is `mle` and `map` is `eap`."""
    fit = prior.population if isinstance(prior, Calibration) else prior
    posteriors = cast("StudentPosteriors | None", study.prior if fit is None else None)
    if isinstance(fit, Fit):
        posteriors = get_fitted_model(fit).posteriors
    times = None if posteriors is None else posteriors.model_data.times
    speed_scales = CaseInsensitiveIndex(times.speed_scales if times else (), "scale")
    if posteriors is None or times is None or scale not in speed_scales:
        raise ProficioError(
            f"{scale} needs the parameters of the times. Give as prior= a fit or calibration of "
            "that scale with response_times=."
        )
    scale = speed_scales.find(scale)
    if method in ("eap", "map"):
        moments = extend_posteriors(posteriors, study).tabulate_moments()
        return moments[[f"{scale}_mean", f"{scale}_sd"]].set_axis(["estimate", "se"], axis=1)
    log_times = extend_time_data(times, study, np.ones(len(study), bool)).log_times
    sites = log_times.compute_sites(times.values).reshape(3, -1, len(study))
    precision, shift, _ = sites[:, times.speed_scales.index(scale)]
    precision = np.where(precision > 0, precision, np.nan)
    return pd.DataFrame({"estimate": shift / precision, "se": precision**-0.5}, study.data.index)
