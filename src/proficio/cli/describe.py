"""The `describe` command."""

# ruff: noqa: B008 (the default arguments are frozen dataclasses)

from pathlib import Path

from proficio.cli.study_options import StudyArguments, open_study
lazy from proficio.data.description import describe_study
lazy from proficio.data.search import format_aligned


def describe(
    file: Path,
    /,
    *words: str,
    codebook: bool = False,
    json: bool = False,
    study: StudyArguments = StudyArguments(),
) -> None:
    """Run `proficio describe`.

    Args:
        file: An agency file or directory, a study file or a plain table.
        words: List only the variables whose name or labels contain these words.
        codebook: List every variable.
        json: Print the variables as a JSON list of records.
    """
    loaded_study, query = open_study(file, study), " ".join(words)
    if json:
        print(loaded_study.search(query).to_json(orient="records"))
    elif query:
        matches = loaded_study.search(query)
        print(format_aligned(matches) if len(matches) else f"No variable mentions {query!r}.")
    else:
        print(describe_study(loaded_study, default_name=file.name, list_all_variables=codebook))
