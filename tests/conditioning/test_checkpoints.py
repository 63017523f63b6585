import msgspec
import numpy as np
import pandas as pd

from proficio.conditioning.checkpoints import CheckpointStore


def test_checkpoints_skip_finished_groups_and_recompute_changed_or_corrupt_ones(
    survey, run_condition, conditioning_result, tmp_path
):
    assert run_condition(checkpoints=tmp_path).resumed == []
    next(tmp_path.iterdir()).write_bytes(b"PK\x03\x04 truncated")
    repeated = run_condition(checkpoints=tmp_path)
    assert len(repeated.resumed) == 2
    np.testing.assert_array_equal(
        *(r.study.values("math") for r in (repeated, conditioning_result))
    )
    assert repr(repeated) == repr(conditioning_result)

    data = survey.data
    data.loc[900, "q0"] = "Omitted"
    assert run_condition(survey.replace(data=data), checkpoints=tmp_path).resumed == ["A", "C"]
    specific_items = survey.items.head(1).assign(b=1.0, group_by="country", group="C")
    study = survey.replace(items=pd.concat([survey.items, specific_items]))
    assert run_condition(study, checkpoints=tmp_path).resumed == ["A", "B"]
    for changes in ({"seed": 2}, {"study": survey.replace(missing=[])}):
        assert run_condition(checkpoints=tmp_path, **changes).resumed == []


class Estimate(msgspec.Struct):
    value: float


class Count(msgspec.Struct):
    count: int


def test_a_checkpoint_keeps_nan_and_loads_only_under_its_schema(tmp_path):
    store = CheckpointStore(tmp_path)
    store.save_checkpoint("key", Estimate(np.nan), {"a/b": np.arange(3.0)})
    checkpoint = store.load_checkpoint("key", Estimate)
    assert np.isnan(checkpoint.payload.value)
    assert checkpoint.arrays["a/b"].tolist() == [0, 1, 2]
    assert store.load_checkpoint("key", Count) is None
