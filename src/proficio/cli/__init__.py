"""The command line: argument parsing, and printing of results and errors.

Command modules use `lazy import` for everything that loads NumPy or pandas, so that `--help` is
fast.
"""

import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from typing import NoReturn

from cyclopts import App, CycloptsError

from proficio import __version__
from proficio.cli.messages import MessageFormatter
from proficio.cli.parsing import DEFAULT_PARAMETER
from proficio.errors import ProficioError, ProficioWarning, format_message, use_message_formatter
from proficio.runtime.progress import show_progress

_EXIT_BAD_INPUT = 1
_EXIT_BAD_USAGE = 2
_EXIT_INTERRUPTED = 130  # 128 + SIGINT
_EXIT_BROKEN_PIPE = 141  # 128 + SIGPIPE

# Each command as "module:function", with its summary, in the order of `proficio --help`. A module
# is imported only when its command runs. The function's docstring describes the parameters.
_COMMANDS = frozendict(
    {
        "demo:demo": "Show on a simulated survey why a new variable needs new plausible values.",
        "describe:describe": "Show a file's design, scales, plausible values and variables.",
        "convert:convert": "Copy a study to Parquet, which opens faster, by column and country.",
        "pipeline:condition": "New PVs from a download and your variables, for SPSS, Stata or R.",
        "models:fit": "Latent regression, and plausible values (PVs) from that model.",
        "models:calibrate": "Estimate item parameters, with groups, predictors, clusters or DIF.",
        "ratings:ratings": "Turn a table of ratings into a study to review and calibrate.",
        "ratings:review_raters": "Severity, fit and flags of raters, and adjusted scores.",
        "ratings:rater_agreement": "Exact and adjacent agreement of raters, and kappas.",
        "scoring:score": "Score each student, with a standard error.",
        "scoring:items": "Classical item statistics, infit and outfit, or reliability.",
        "review:review": "Flag bad items and wrong keys, and write a report with a page for each.",
        "review:distractors": "Who chose each option, and which keys that contradicts.",
        "review:item_fit": "S-X2, RMSD, and standardised infit and outfit.",
        "review:local_dependence": "Q3 and a test for each pair of items.",
        "review:dimensionality": "Test whether the residuals share a second dimension.",
        "review:person_fit": "How improbable each student's pattern of responses is.",
        "review:dif": "Screen items for DIF, by Mantel-Haenszel or logistic regression.",
        "scoring:link": "Put one item table on the scale of another, through their common items.",
        "score_reports:score_table": "Convert raw scores to scale scores, with their errors.",
        "score_reports:equate": "Convert raw scores on one form to those on another.",
        "score_reports:classification": "Accuracy and consistency of the levels from raw scores.",
        "score_reports:item_map": "Locate items on the scale at a response probability.",
        "parameters:parameters": "Convert item parameters from or to another program's table.",
        "analysis:mean": "Mean of scales or variables.",
        "analysis:sd": "Standard deviation of scales or variables.",
        "analysis:percentiles": "Percentiles of scales or variables.",
        "analysis:levels": "Percent at each achievement level.",
        "analysis:shares": "Percent with each value of a variable.",
        "analysis:correlate": "Correlations of scales and variables.",
        "regression:regress": "Regression with plausible values, marginal effects and predictions.",
        "regression:multilevel": "A model of students in schools, or in schools and countries.",
        "regression:decompose_gap": "The part of a gap that predictors explain (Oaxaca-Blinder).",
        "regression:fit_path_model": "Direct, indirect and total effects in a path model.",
        "imputation:impute": "Impute missing covariates, once for each plausible value.",
        "trends:trend": "Change in a statistic over two or more cycles, with the link errors.",
        "tables:tabulate_groups": "Percent and mean in each category of questions, to publish.",
        "tables:tabulate_models": "Regression models side by side, to publish.",
        "pipeline:run": "From responses to a database of PVs and a report. Repeat it to resume.",
    }
)

app = App(
    name="proficio",
    help="Item response models, latent regression and plausible values.",
    help_format="plaintext",  # Markdown would misread the * and ~ of patterns and formulas.
    version=__version__,
    result_action="return_value",
    default_parameter=DEFAULT_PARAMETER,
)
for index, (target, summary) in enumerate(_COMMANDS.items()):
    app.command(f"{__name__}.{target}", help=summary, sort_key=index)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command. Exit with one message and status 1 on bad input, or 2 on bad usage.

    Args:
        arguments: The command line after the program's name; by default `sys.argv[1:]`.
    """
    formatter = MessageFormatter(lambda: app.parse_commands(arguments)[1][-1], list(app))
    with use_message_formatter(formatter):
        _run_command(arguments)


def _run_command(arguments: Sequence[str] | None) -> None:
    try:
        with show_progress() if sys.stderr.isatty() else nullcontext(), warnings.catch_warnings():
            warnings.simplefilter("default", ProficioWarning)
            warnings.showwarning = _print_warning
            app(arguments, print_error=False, exit_on_error=False)
            sys.stdout.flush()
    except CycloptsError as error:
        error.verbose = False
        command_line = " ".join(["proficio", *(error.command_chain or ())])
        message = " ".join(str(error).split())
        _report_failure(f"{message} See {command_line} --help.", _EXIT_BAD_USAGE)
    except BrokenPipeError:
        # Redirect stdout, or the interpreter's flush at exit raises the error again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(_EXIT_BROKEN_PIPE)
    except (ProficioError, OSError) as error:
        _report_failure(format_message(str(error)), _EXIT_BAD_INPUT)
    except MemoryError:
        message = "Out of memory. Read fewer countries or rows, or fit a smaller model."
        _report_failure(message, _EXIT_BAD_INPUT)
    except KeyboardInterrupt:
        sys.exit(_EXIT_INTERRUPTED)


def _print_warning(message: Warning | str, *_args: object, **_kwargs: object) -> None:
    print("proficio: warning:", *format_message(str(message)).split(), file=sys.stderr)


def _report_failure(message: str, exit_status: int) -> NoReturn:
    print(f"proficio: {message}", file=sys.stderr)
    sys.exit(exit_status)
