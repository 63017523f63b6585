import pytest

import proficio as pf
from proficio.readers import conventions_of


def test_later_entries_apply_from_their_year():
    assert [conventions_of("timss", year)["full"] for year in (None, 2011, 2015)] == [
        False,
        False,
        True,
    ]
    cuts = conventions_of("pisa", 2018)["cuts"]
    assert ("Level 1c" in cuts["reading"], "Level 1c" in cuts["math"]) == (True, False)


def test_changes_update_tables_but_replace_one_scales_levels():
    assert conventions_of("timss", changes={"cuts": {"Pass": 500}})["cuts"] == {"Pass": 500}
    cuts = conventions_of("pisa", changes={"cuts": {"math": {"Pass": 500}}})["cuts"]
    assert cuts["math"] == {"Pass": 500}
    assert cuts["reading"] == conventions_of("pisa")["cuts"]["reading"]


@pytest.mark.parametrize(
    ("changes", "message"), [({"wieght": "W"}, "no convention 'wieght'"), ({"cuts": 1}, "the form")]
)
def test_invalid_changes_are_rejected(changes, message):
    with pytest.raises(pf.ProficioError, match=message):
        conventions_of("timss", changes=changes)
