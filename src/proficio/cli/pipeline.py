"""The `condition` and `run` commands."""

# ruff: noqa: B008 (the default arguments are frozen dataclasses)

import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Group, Parameter

import proficio as pf
from proficio.cli.outputs import (
    check_outputs,
    check_script_output,
    print_result,
    write_plausible_values,
)
from proficio.cli.parsing import JsonFlag, split_values
from proficio.cli.study_options import StudyArguments, open_study
from proficio.errors import ProficioError, suppress_warnings
from proficio.options.conditioning import ConditioningOptions
from proficio.runtime.progress import ProgressListener, use_progress_listener
lazy from proficio.conditioning.config import build_arguments
lazy from proficio.conditioning.defaults import find_defaults
lazy from proficio.reporting.export.replicate_columns import drop_replicate_columns

# A wider table is a questionnaire, whose coefficients would overfit without shrinkage.
_MAX_DIRECT_JOINED_COUNT = 50


@Parameter(name="*", group=Group("Scale-out"))
@dataclass(frozen=True, kw_only=True)
class ExecutorArguments:
    """Where the groups run. The PVs do not depend on it."""

    workers: int | None = None
    """The number of groups that run concurrently on this machine; by default one for each core."""
    dask: str | None = None
    """The address of a Dask scheduler, such as tcp://host:8786."""

    @property
    def executor(self) -> int | str | None:
        if self.dask is None:
            return self.workers
        if self.workers is not None:
            raise ProficioError("Pass --workers or --dask, not both.")
        return self.dask if "://" in self.dask else f"tcp://{self.dask}"


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ConditioningArguments(ConditioningOptions):
    shrink: Annotated[bool, Parameter(negative="--no-shrink")] = ConditioningOptions.shrink
    promote: Annotated[bool, Parameter(negative="--no-promote")] = ConditioningOptions.promote
    n: Annotated[int, Parameter(name=("--pvs", "--n"))] = ConditioningOptions.n


def condition(
    file: Path,
    scale: str | None = None,
    /,
    *,
    options: ConditioningArguments = ConditioningArguments(),
    routed: tuple[str, ...] = (),
    out: Path | None = None,
    json: JsonFlag = False,
    study: StudyArguments = StudyArguments(),
    scale_out: ExecutorArguments = ExecutorArguments(),
) -> None:
    """Run `proficio condition`.

    For example: proficio condition pisa2015/ --join minutes.csv --out new_pvs.sav
    The variables of --join enter the model directly, unless another option names them.

    Args:
        file: An agency's file or directory, a study file or a plain table.
        scale: One scale, composite, or 'a + b'. By default all the scales.
        routed: Scales to withhold from students without a response to them.
        out: Write the rows with their PVs: .sav, .dta or .rds, each with a script that
            declares the design, or .csv, .parquet or .xlsx.
    """
    check_outputs([file, vars(study)], data=[out])
    check_script_output(out)
    loaded_study = drop_replicate_columns(open_study(file, study))
    arguments = build_arguments(options)
    notes: list[str] = []
    if study.join:
        # --join is the last step of reading that adds a note: the counts of unmatched rows.
        notes += loaded_study.notes[-len(study.join) :]
        arguments |= _add_joined_variables(arguments, loaded_study)
    # The result's footnotes repeat the warnings.
    with suppress_warnings(), _log_progress():
        result = pf.condition(
            None if scale is None else split_values([scale]),
            loaded_study,
            routed=split_values(routed),
            executor=scale_out.executor,
            **arguments,
        )
    if out is not None:
        notes += write_plausible_values(result.study, out, result.config.scales[0])
    print_result(result, as_json=json)
    for note in notes:
        print(note, file=sys.stderr if json else sys.stdout)
    if out is None:
        print("The PVs were not saved; --out names a file for them.", file=sys.stderr)


def _add_joined_variables(arguments: Mapping[str, Any], study: pf.Study) -> dict[str, Any]:
    """Return `direct` with the joined variables that no other option names, if there are any."""
    if arguments.get("direct") == ():
        return {}
    defaults = find_defaults(study)
    patterns = [
        pattern.casefold()
        for option in ("variables", "process", "by", "cluster")
        for pattern in arguments.get(option, ())
    ]

    def is_unassigned(name: str) -> bool:
        return not any(fnmatchcase(name.casefold(), pattern) for pattern in patterns)

    joined = [name for name in defaults.variables if name in study.joined and is_unassigned(name)]
    if not 0 < len(joined) <= _MAX_DIRECT_JOINED_COUNT:
        return {}
    if "direct" not in arguments and set(joined) <= set(defaults.direct):
        return {}
    direct = arguments.get("direct") or filter(is_unassigned, defaults.direct)
    return {"direct": list(dict.fromkeys([*direct, *joined]))}


def run(
    file: Path,
    /,
    *,
    out: Path | None = None,
    seed: int | None = None,
    json: JsonFlag = False,
    scale_out: ExecutorArguments = ExecutorArguments(),
) -> None:
    """Run `proficio run`.

    Args:
        file: A study file with a table of conditioning settings.
        out: The output directory, which overrides the study file's.
        seed: The random seed, which overrides the study file's.
    """
    with suppress_warnings(), _log_progress():
        result = pf.run(file, out=out, seed=seed, executor=scale_out.executor)
    print_result(result, as_json=json)


def _log_progress() -> AbstractContextManager[object]:
    """A log file cannot show a progress bar, so it gets one line for each step."""
    if sys.stderr.isatty():
        return nullcontext()
    return use_progress_listener(_create_progress_logger())


def _create_progress_logger() -> ProgressListener:
    logged_lines = set()

    def log_progress(task: str, completed: int, total: int | None) -> None:
        if not total:
            return
        line = f"{task}: {completed} of {total} done" if total > 1 else task
        if line not in logged_lines:
            logged_lines.add(line)
            print(line, file=sys.stderr, flush=True)

    return log_progress
