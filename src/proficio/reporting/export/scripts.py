"""Rendering the scripts. No label enters one, and a name only as an identifier or a literal."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

lazy import jinja2

from proficio.errors import ProficioError
from proficio.io.paths import get_extension
from proficio.io.stored.encode import convert_names
from proficio.io.stored.formats import convert_distinct
from proficio.io.stored.registry import FORMATS
from proficio.irt.scales import COMPOSITE
from proficio.reporting.export.replicate_columns import ReplicateColumns

SCRIPT_EXTENSIONS = frozendict({".sav": ".sps", ".dta": ".do", ".rds": ".R"})
# Stata expands $ and ` within quotes, and no string literal of Stata or SPSS spans lines.
_UNSAFE_FILENAME = frozendict(
    {
        ".sav": re.compile(r"[\x00-\x1f\x7f\x85\u2028\u2029]"),
        ".dta": re.compile(r'[\x00-\x1f\x7f\x85\u2028\u2029"`$\\]'),
    }
)
_LINE_WIDTH = 72
_MAX_SCALE_LENGTH = 24  # Stata's macro names have up to 32 characters


def check_data_filename(path: Path) -> None:
    """Refuse a data file whose name cannot be a string literal in its script."""
    pattern = _UNSAFE_FILENAME.get(get_extension(path))
    if pattern and (match := pattern.search(path.name)):
        raise ProficioError(
            f"The script cannot open {path.name!r}, because of the character {match[0]!r}. "
            "Choose another file name."
        )


def render_script(replicates: ReplicateColumns, path: Path) -> str:
    """Return the script that opens the data file `path`, which holds `replicates.study`."""
    study, design, extension = replicates.study, replicates.study.design, get_extension(path)
    columns = list(map(str, study.data.columns))
    stored = dict(zip(columns, convert_names(columns, FORMATS[extension]), strict=True))
    replicate_names = [name for names in replicates.blocks.values() for name in names]
    start = columns.index(replicate_names[0]) if replicate_names else 0
    scales = [scale for scale in study.plausible if scale in study.conditioning]
    # The composite comes first, so that the script's example uses it.
    scales = sorted(scales or study.plausible, key=lambda scale: scale != COMPOSITE)
    identifiers = convert_distinct(scales, _convert_identifier, "_{}", str.casefold)
    is_gzipped = path.suffix.lower() == ".gz"
    return _get_template(SCRIPT_EXTENSIONS[extension]).render(
        filename=path.stem if is_gzipped else path.name,
        stem=Path(path.stem).stem if is_gzipped else path.stem,
        is_gzipped=is_gzipped,
        weight=design.weight and stored[design.weight],
        strata=[stored[name] for name in (design.sample, design.strata) if name],
        psu=design.psu and stored[design.psu],
        single_psu=design.single_psu,
        is_subset=study.is_subset,
        replicates=[stored[name] for name in replicate_names],
        is_range=len(replicate_names) > 2
        and columns[start : start + len(replicate_names)] == replicate_names,
        blocks=[(factor, len(names)) for factor, names in replicates.blocks.items()],
        is_shared=replicates.is_shared,
        rho=_compute_rho(replicates),
        omits_published=len(scales) < len(study.plausible),
        sampling_pvs=design.sampling_pvs,
        scales=[
            {
                "name": scale,
                "identifier": identifier,
                "columns": [stored[name] for name in study.plausible[scale]],
            }
            for scale, identifier in zip(scales, identifiers, strict=True)
        ],
        choose_name=lambda name: _choose_unused_name(name, list(stored.values())),
    )


def _compute_rho(replicates: ReplicateColumns) -> float | None:
    """Return Fay's coefficient if the design is BRR with a factor that it reproduces, else None."""
    design = replicates.study.design
    schemes = {part.scheme for part in (design.groups or {"": design}).values()}
    if len(replicates.blocks) != 1 or not schemes <= {"brr", "fay"}:
        return None
    [(factor, names)] = replicates.blocks.items()
    rho = round(1 - (factor * len(names)) ** -0.5, 12)
    return abs(rho) if rho >= 0 else None


def _convert_identifier(name: str, suffix: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.ASCII)[:_MAX_SCALE_LENGTH] + suffix


def _choose_unused_name(name: str, names: Sequence[str]) -> str:
    keys = set(map(str.casefold, names))
    while name in keys:
        name += "_"
    return name


def _quote_r(text: str) -> str:
    """Return an R string literal in printable ASCII."""
    escaped = re.sub(r'["\\]', r"\\\g<0>", text)
    return '"' + re.sub(r"[^ -~]", lambda match: f"\\U{{{ord(match[0]):x}}}", escaped) + '"'


def _quote_spss(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _wrap_words(words: Sequence[str], separator: str = " ", line_end: str = "") -> str:
    """Join `words` in indented lines. A word is never split, even if it has spaces."""
    lines = [""]
    for word in words:
        if lines[-1] and len(lines[-1]) + len(word) > _LINE_WIDTH:
            lines.append("")
        lines[-1] += word + separator
    text = f"{line_end}\n    ".join(line.rstrip(" ") for line in lines)
    return text.removesuffix(separator.strip())


@cache
def _get_template(extension: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "quote_r": _quote_r,
        "quote_spss": _quote_spss,
        "wrap_words": _wrap_words,
        "number": "{:.15g}".format,
    }
    return environment.get_template(f"script{extension}.jinja")
