"""Finding an agency's files among the paths and directories that the user passed."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from proficio.errors import ProficioError
from proficio.io.atomic import PathLike, expand_user_path
from proficio.io.paths import get_extension, get_stem, resolve_input_path
from proficio.readers.arguments import is_path

# In order of preference, for a directory that holds one file in several formats.
DATA_EXTENSIONS = (
    *(".sav", ".zsav", ".rdata", ".rda", ".rds"),
    *(".csv", ".txt", ".dat", ".dta", ".sas7bdat"),
)
_MAX_SEARCH_DEPTH = 3


def is_directory(source: object) -> bool:
    """Return whether `source` is the path of an existing directory."""
    return is_path(source) and os.path.isdir(expand_user_path(source))  # noqa: PTH112


def list_files_recursively(directory: PathLike) -> list[Path]:
    """List the files below `directory` by depth, without hidden files and lock files."""
    root = expand_user_path(directory)
    return [
        path
        for depth in range(_MAX_SEARCH_DEPTH + 1)
        for path in sorted(root.glob("*/" * depth + "*"))
        if path.is_file() and not path.name.startswith((".", "~"))
    ]


def list_data_files(directory: PathLike) -> list[Path]:
    """List the files below `directory` that are in a format that agencies publish."""
    paths = list_files_recursively(directory)
    return [path for path in paths if get_extension(path) in DATA_EXTENSIONS]


def find_data_files(
    sources: Iterable[PathLike], title: str, is_study_file: Callable[[Path], object]
) -> tuple[list[Path], list[Path]]:
    """Resolve `sources` to the data files of one study.

    Args:
        sources: Files and directories.
        title: The study's name in messages.
        is_study_file: Selects the study's files in a directory.

    Returns:
        The files that are among `sources`, and the other files that were discovered in its
        directories, each in its preferred format.
    """
    explicit, discovered = [], []
    for source in sources:
        if not is_directory(source):
            explicit.append(resolve_input_path(source, title))
            continue
        candidates = [path for path in list_data_files(source) if is_study_file(path)]
        if not candidates:
            raise ProficioError(
                f"The directory {source} holds no {title} file under its original name."
            )
        discovered += _select_preferred_formats(candidates)
    if not explicit and not discovered:
        raise ProficioError(f"Pass at least one {title} file or directory.")
    explicit_stems = set(map(get_stem, explicit))
    discovered = [path for path in discovered if get_stem(path) not in explicit_stems]
    return list(dict.fromkeys(explicit)), list(dict.fromkeys(discovered))


def _select_preferred_formats(paths: list[Path]) -> list[Path]:
    """Keep one path for each stem, and sort by stem."""
    by_stem: dict[str, Path] = {}
    for path in sorted(paths, key=lambda path: DATA_EXTENSIONS.index(get_extension(path))):
        by_stem.setdefault(get_stem(path), path)
    return [by_stem[stem] for stem in sorted(by_stem)]
