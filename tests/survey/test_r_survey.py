"""Estimates and standard errors against R's survey and mitools, from tests/peers/survey."""

from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import proficio as pf

PEER_DIRECTORY = Path(__file__).parents[1] / "peers" / "survey"
REFERENCE = pd.read_csv(PEER_DIRECTORY / "reference.csv").groupby(["design", "analysis"])
RELATIVE_TOLERANCE = 1e-8  # as docs/validation.md states
ANALYSES = {
    "mean": lambda y, study: pf.mean(y, study),
    "mean_by_sex": lambda y, study: pf.mean(y, study, by="sex"),
    "linear": lambda y, study: pf.regress(f"{y} ~ x + sex", study),
    "logit": lambda y, study: pf.regress(f"{y} >= 500 ~ x + sex", study, family="logit"),
}


@pytest.fixture(scope="module")
def studies():
    data = pd.read_csv(PEER_DIRECTORY / "data.csv")
    factors = pd.read_csv(PEER_DIRECTORY / "replicate_factors.csv", index_col=["stratum", "unit"])
    row_factors = data[["stratum", "unit"]].join(factors, on=["stratum", "unit"])[factors.columns]
    data["psu"] = 2 * data["stratum"] + data["unit"]
    data["region"] = (data["stratum"] - 1) // 3
    data["lonely_region"] = data["region"].mask(data["psu"] == 2, -1)
    data = pd.concat([data, row_factors.mul(data["weight"], axis=0)], axis=1)

    def list_replicates(scheme):
        return list(factors.filter(like=f"{scheme}_").columns)

    zones = {"zone": "stratum", "unit": "unit", "weight": "weight"}
    designs = {
        "jk1": pf.Design.jk1(list_replicates("jk1"), weight="weight"),
        "brr": pf.Design.brr(list_replicates("brr"), weight="weight"),
        "fay": pf.Design.fay(list_replicates("fay"), rho=0.3, weight="weight"),
        "half_jackknife": pf.Design.jackknife(**zones),
        "full_jackknife": pf.Design.jackknife(full=True, **zones),
        "taylor": pf.Design(weight="weight", strata="stratum", psu="unit"),
        "taylor_regions": pf.Design(weight="weight", strata="region", psu="psu"),
    }
    for rule in ("drop", "center", "average"):
        designs[f"single_psu_{rule}"] = pf.Design(
            weight="weight", strata="lonely_region", psu="psu", single_psu=rule
        )
    plausible = {"math": [f"pv{number}" for number in range(1, 6)]}
    return {
        name: pf.Study(data, design=design, plausible=plausible) for name, design in designs.items()
    }


@pytest.mark.parametrize(("design", "analysis"), list(REFERENCE.groups))
@pytest.mark.parametrize(("outcome", "prefix"), [("pv1", "first_"), ("math", "")])
def test_estimates_and_standard_errors_match(studies, design, analysis, outcome, prefix):
    expected = REFERENCE.get_group((design, analysis))
    table = ANALYSES[analysis](outcome, studies[design]).table()
    for column in ("estimate", "se"):
        assert_allclose(table[column], expected[prefix + column], rtol=RELATIVE_TOLERANCE)
