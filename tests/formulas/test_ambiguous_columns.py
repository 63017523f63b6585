import pandas as pd
import pytest

import proficio as pf


@pytest.mark.parametrize("condition", ["repeated == 1", "repeated > 1", "repeated in [1]"])
def test_the_position_of_a_category_is_not_compared_with_a_number(condition):
    study = pf.Study({"repeated": pd.Categorical(["No", "Yes", "No"])})
    with pytest.raises(pf.ProficioError, match="Its levels are 'No', 'Yes'"):
        study.subset(condition)
    assert len(study.subset("codes(repeated) == 1")) == 2


def test_a_number_in_two_spellings_is_a_quantity_only_on_request(tmp_path):
    rows = ["x,y", "1.5,3", "1.50,3", *(f"{x},{2 * x}" for x in range(2, 30))]
    (tmp_path / "data.csv").write_text("\n".join(rows))
    study = pf.read(tmp_path / "data.csv")
    with pytest.raises(pf.ProficioError, match=r"Write I\(1 \* x\)"):
        pf.regress("y ~ x", study)
    assert pf.regress("y ~ I(1 * x)", study).table()["estimate"][1] == pytest.approx(2)
    assert len(study.subset("x < 2")) == 2
