"""Recognises the column names that other programs and people give to item parameters.

Such columns are rejected rather than read: a name does not determine the scaling constant, the
sign of a step, or whether a "difficulty" is a proportion correct.
"""

import re
from dataclasses import dataclass
from functools import lru_cache


@dataclass(frozen=True)
class ParameterKind:
    """A kind of item parameter, and the column names that suggest it.

    Attributes:
        description: The kind in an error message, such as "a slope".
        column: The standard column with the same meaning, if there is one.
        remedy: How to convert the column to the standard layout.
        words: A regular expression that must match a whole word of the name.
        stems: A regular expression that may match anywhere in the name. The default never does.
    """

    description: str
    column: str | None
    remedy: str
    words: str
    stems: str = "(?!)"


SLOPE_KIND = ParameterKind(
    "a slope",
    "a",
    "Call it 'a'",
    r"a[ijk]?|alpha[ij]?|\u03b1|m?disc|discr?|lambda|\u03bb|steepness|factor|loadings?",
    r"slope|discrim|diskrim|dscrmn|trennsch",
)
GUESSING_KIND = ParameterKind(
    "a guessing parameter",
    "c",
    "Call it 'c'",
    r"[cg][ij]?|gamma|\u03b3|lower|floor|chance",
    r"guess|gussng|asym|pseudo.?chance|ratew",
)
_KINDS = (
    ParameterKind(
        "an upper asymptote",
        None,
        "Only items with an upper asymptote of 1 are supported",
        r"u[ij]?|upper|ceiling|slip\w*|inattention|careless\w*",
        r"upper.?asym",
    ),
    ParameterKind(
        "an intercept", None, "Give the difficulty b = -intercept / a", r"intercepts?|int|easiness"
    ),
    ParameterKind(
        "a step",
        None,
        "Give absolute steps as b1, b2, ..., or b with the offsets d1, d2, ... for b - dk",
        r"steps?|tau[ijk]?|\u03c4|thr|thre?sh\w*|thres|extrmt|catgr|andrich|thurston\w*|schwelle\w*"
        r"|cut|cutpoints?|d[ijk]?|offsets?|boundary",
    ),
    ParameterKind(
        "a difficulty",
        "b",
        "Call it 'b', or b1, b2, ... for steps",
        r"b[ijk]?|beta[ijk]?|\u03b2|delta[ijk]?|\u03b4|m?diff|diffic\w*|dific\w*|dffclt|schwierigkeit"
        r"|loc|locations?|measure|a?xsi|severity",
    ),
    GUESSING_KIND,
    SLOPE_KIND,
    ParameterKind("a scaling constant", "D", "Call it 'D'", r"scaling|constant|const"),
)
_UNNAMED = ParameterKind(
    "a parameter",
    None,
    "Call it a, b, c or b1, b2, ...",
    r"pars?|params?|parm|parameters?|est|estimates?|coef\w*|logits?|cat|category",
)
# Words that leave the meaning of a name unchanged, as in `IRT_b_est` or `B.Cat1.Dim1`.
_FILLER = re.compile(
    _UNNAMED.words + r"|item|irt|rasch|pl|g?pcm|grm|dim|val|value|hat|mean|bound|point|scale|[ijk]"
    r"|new|old|final|true"
)
# Such words without a separator, as in `bparam` or `itemdifficulty`.
_ATTACHED_FILLER = re.compile(r"^(item|irt|param|par)(?=[abc]$|diff)|(?<=^[abc])par\w*")
# Words that mark a statistic of a parameter, or a property, as in `se_slope`.
_NOT_PARAMETER = re.compile(r"se|e|std?err\w*|err|errors?|sd|[tzp]|set|property|classical|ctt")


@lru_cache(maxsize=1024)
def find_parameter_kind(name: str) -> ParameterKind | None:
    """Return the kind of parameter that a column of this name could hold, or None."""
    separated = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    words = re.findall(r"[^\W\d_]+", separated)
    if not words or any(map(_NOT_PARAMETER.fullmatch, words)):
        return None
    for kind in _KINDS:
        if re.search(kind.stems, separated):
            return kind
    words = [_ATTACHED_FILLER.sub("", word) for word in words]
    meaningful = [word for word in words if not _FILLER.fullmatch(word)]
    if not meaningful:
        return _UNNAMED if any(re.fullmatch(_UNNAMED.words, word) for word in words) else None
    kinds = [
        next((kind for kind in _KINDS if re.fullmatch(kind.words, word)), None)
        for word in meaningful
    ]
    return kinds[0] if all(kinds) else None
