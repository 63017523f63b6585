"""Notes on results, which code can tell apart without reading their text."""

from collections.abc import Iterable


class Note(str):
    """A sentence for users that also has a `kind` and the names that it is about.

    A note is a string, so it prints, compares and is stored as its text. The module that writes a
    note defines its kind as a constant.
    """

    __slots__ = ("kind", "subjects")
    kind: str
    subjects: tuple[str, ...]

    def __new__(cls, text: str, kind: str = "", subjects: Iterable[str] = ()) -> Note:
        note = super().__new__(cls, text)
        note.kind, note.subjects = kind, tuple(subjects)
        return note


def get_note_kind(note: str) -> str:
    """Return the kind of a note, or an empty string for plain text."""
    return note.kind if isinstance(note, Note) else ""
