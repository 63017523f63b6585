"""Deciding what a study's rows are, and which of a sample's files are joined to them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from proficio.errors import ProficioError, format_values, validate_choice
from proficio.options.study import TeacherSubject
from proficio.readers.conventions import Conventions
from proficio.readers.iea.files import FileRole, IeaFile

# A link is one student with one of the student's teachers.
type RowUnit = Literal["student", "link", "teacher", "school"]

# As in ATBG01 or BTDSHW. The subject is G for a general question.
_TEACHER_VARIABLE = re.compile(r"[ABMP]T[BD](?P<subject>[GMSRP])", re.IGNORECASE)
WEIGHTED_STUDENT_ROLES: tuple[FileRole, ...] = ("achievement", "student", "module")
# In the order of joining.
STUDENT_ROLES: tuple[FileRole, ...] = ("achievement", "student", "supplement", "module")
_ROLES_BY_UNIT: frozendict[str, tuple[FileRole, ...]] = frozendict(
    student=(*STUDENT_ROLES, "school"),
    link=(*STUDENT_ROLES, "link", "teacher", "school"),
    teacher=("teacher", "school"),
    school=("school",),
)


@dataclass(frozen=True, kw_only=True)
class RowPlan:
    """How a sample's files become one table.

    Attributes:
        unit: What one row is.
        files: The files to read, in the order of joining.
        design: The `weight`, `zone`, `unit` and `replicates` that replace the students'.
        notes: The files that are not read.
    """

    unit: RowUnit
    files: list[IeaFile]
    design: Conventions
    notes: list[str]


def build_row_plan(
    files: list[IeaFile],
    conventions: Conventions,
    teachers: bool | TeacherSubject,
    columns: Sequence[str],
) -> RowPlan:
    """Choose the rows by `teachers` or, without it, by the requested `columns` and the files."""
    teacher_variables = list(filter(None, map(_TEACHER_VARIABLE.match, columns)))
    if teacher_variables and {"link", "teacher"} <= {file.role for file in files}:
        teachers = teachers or True
    unit = _choose_unit(files, conventions, requests_teachers=bool(teachers))
    roles = _ROLES_BY_UNIT[unit]
    selected = [file for file in files if file.role in roles]
    design = conventions[unit] if unit in ("teacher", "school") else {}
    if unit == "link":
        initials = [match["subject"] for match in teacher_variables]
        preferred = _list_subjects(conventions, initials) + _list_subjects(
            conventions, _list_scale_initials(conventions, columns)
        )
        subject = _choose_teacher_subject(files, conventions, teachers, preferred)
        entry = conventions["teachers"][subject]
        selected = [f for f in selected if f.role != "teacher" or f.kind in entry["kinds"]]
        _check_link_files(selected, needs_teacher_file=bool(teachers))
        design = {"weight": entry["weight"]}
    notes = []
    if unused := [file for file in files if file not in selected]:
        names = format_values((file.path.name for file in unused), 3)
        if unit != "link" and any(file.is_explicit for file in unused):
            raise ProficioError(
                f"The rows are {unit}s, to which {names} cannot be joined. Read it by itself, or "
                "as a plain table with study='table'."
            )
        has_teachers = any(file.role == "teacher" for file in unused)
        notes.append(f"Left out {names}{'; choose with teachers=' if has_teachers else ''}.")
    selected.sort(key=lambda file: roles.index(file.role))
    return RowPlan(unit=unit, files=selected, design=design, notes=notes)


def _choose_unit(
    files: list[IeaFile], conventions: Conventions, *, requests_teachers: bool
) -> RowUnit:
    roles = {file.role for file in files}
    student_sources = {file.source for file in files if file.role in WEIGHTED_STUDENT_ROLES}
    if "teacher" in conventions:  # The teachers are a sample of their own.
        if requests_teachers and "teacher" not in roles:
            raise ProficioError("teachers=True needs a teacher file. Pass it, or its directory.")
        if requests_teachers or ("teacher" in roles and not student_sources):
            return "teacher"
    # Teacher files count as requested unless they are only in the students' directory.
    elif requests_teachers or any(
        file.source not in student_sources
        and (file.role == "link" or (file.role == "teacher" and file.is_explicit))
        for file in files
    ):
        return "link"
    if student_sources:
        return "student"
    if "school" in roles and "supplement" not in roles:
        return "school"
    names = format_values((file.path.name for file in files), 3)
    raise ProficioError(
        f"There is no student file with weights among {names}. Add the achievement, background or "
        "link file, or pass study='table' to pf.read for a plain table."
    )


def _list_scale_initials(conventions: Conventions, columns: Sequence[str]) -> list[str]:
    """List the letter of the subject of each scale in `columns`, such as S for biology."""
    names = set(map(str.lower, columns))
    return [code[0] for code, scale in conventions["scales"].items() if scale in names]


def _list_subjects(conventions: Conventions, initials: Iterable[str]) -> list[str]:
    """List the subjects with these initials that have teachers of their own."""
    subjects = (conventions["subjects"].get(initial.upper()) for initial in initials)
    return [subject for subject in subjects if subject in conventions["teachers"]]


def _choose_teacher_subject(
    files: list[IeaFile],
    conventions: Conventions,
    teachers: bool | TeacherSubject,
    preferred: list[str],
) -> str:
    """Return the requested subject, or else the first preferred or default one with a file."""
    entries = conventions["teachers"]
    if isinstance(teachers, str):
        return validate_choice("teachers", teachers, entries)
    teacher_files = [file for file in files if file.role == "teacher"]
    kinds = {file.kind for file in teacher_files if file.is_explicit} or {
        file.kind for file in teacher_files
    }
    subjects = [*preferred, conventions["teacher_subject"], *entries]
    return next((s for s in subjects if not kinds.isdisjoint(entries[s]["kinds"])), subjects[0])


def _check_link_files(files: list[IeaFile], *, needs_teacher_file: bool) -> None:
    """Without students, `teachers=` may serve only to choose the weight of the links."""
    roles = {file.role for file in files}
    lacks_teachers = "teacher" not in roles and not roles.isdisjoint(WEIGHTED_STUDENT_ROLES)
    if "link" not in roles or (needs_teacher_file and lacks_teachers):
        raise ProficioError(
            "Teachers need the link file, which has their weights, and the teacher file, such as "
            "bstturm7.sav and btmturm7.sav. Pass both or their directory, or pass study='table' "
            "to pf.read for a plain table."
        )
