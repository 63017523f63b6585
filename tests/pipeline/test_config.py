import pytest
from conditioning_fixtures import replace_text

import proficio as pf


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[condition]", "[condition]\nexplaind = 0.9", "Did you mean explained"),
        ("[condition]", "[condition]\nexecutor = 'x'", "Unknown setting"),
        ("seed = 2027", "seed = 'x'", "must be an integer"),
        ('"books"', '"boks"', "Unknown variable 'boks'"),
        ("sd = 100", "", "needs sd too"),
        ('"database.csv"', '"../database.csv"', "a file name without a directory"),
        ('"database.csv"', '"database.doc"', "Cannot tell the format"),
        ('folder = "output"', 'folder = "."', "would overwrite its input"),
    ],
)
def test_mistakes_in_a_study_file_are_named(example_study_file, old, new, message):
    replace_text(example_study_file, old, new)
    with pytest.raises(pf.ProficioError, match=message):
        pf.run(example_study_file)
