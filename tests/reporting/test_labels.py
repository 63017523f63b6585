import pandas as pd
import pytest

import proficio as pf
from proficio.reporting.labels import Labeler, annotate_codes


@pytest.mark.parametrize(
    ("description", "expected"),
    [
        ("GEN\\SEX OF TEACHER", "Sex of teacher"),
        ("MAT\\AGREE\\LIKE MATHEMATICS", "Agree: like mathematics"),
        ("*STUDENTS LIKE LEARNING MATHEMATICS/IDX T*", "Students like learning mathematics"),
        ("ISCED LEVEL", "ISCED LEVEL"),
        ("*Required*", "*Required*"),
    ],
)
def test_descriptions_lose_the_markup_of_iea(description, expected):
    study = pf.Study({"x": [1, 2]}, codebook={"x": pf.Variable(description)})
    assert Labeler(study).format_variable("x") == expected


def test_a_title_keeps_a_quoted_name_inside_a_call():
    labeler = Labeler(pf.Study({"Sleep (hours)": [1, 2]}))
    title = labeler.replace_names("Mean by ntile(`Sleep (hours)`, 4)")
    assert title == "Mean by Sleep (hours) (quarters)"


def test_bare_codes_are_annotated():
    study = pf.Study({"sex": [1, 2]}, codebook={"sex": pf.Variable("", {1: "Male", 2: "Female"})})
    table = pd.DataFrame({"sex": [1.0, 3.0], "term": ["Intercept", "C(sex)[T.2]"]})
    assert annotate_codes(table, ["sex", "term"], study).to_dict("list") == {
        "sex": ["1 (Male)", 3],
        "term": ["Intercept", "C(sex)[T.2] (Female)"],
    }
