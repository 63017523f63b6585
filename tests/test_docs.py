"""Every example in the manual runs and prints what the page shows, and every link resolves."""

import re
import shlex
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

import proficio as pf

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)

# A text block directly below an example is its output.
OUTPUT = re.compile(r"^```\n\n```text\n(.*?)^```", re.MULTILINE | re.DOTALL)


def list_examples(page):
    blocks = EXAMPLE.findall(page.read_text(encoding="utf-8"))
    return [block for block in blocks if block[0] == "python" or block[1].startswith("proficio")]


def normalize_whitespace(text):
    return " ".join(text.split())


def run_python(*arguments, directory=None):
    """Run a fresh interpreter, so that nothing depends on what other tests imported."""
    process = subprocess.run(
        [sys.executable, "-X", "utf8", "-W", "error::RuntimeWarning", *arguments],
        cwd=directory,
        capture_output=True,
        encoding="utf-8",
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.mark.parametrize(
    "page", [page for page in PAGES if list_examples(page)], ids=lambda p: p.stem
)
def test_examples_run(page, request, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    if any("data/" in code for _, code in list_examples(page)):
        (tmp_path / "data").symlink_to(request.getfixturevalue("reference").resolve())
    statements = []
    for kind, code in list_examples(page):
        if kind == "python":
            statements.append(code)
            continue
        for line in filter(str.strip, code.replace("\\\n", " ").splitlines()):
            program, *arguments = shlex.split(line, comments=True)
            assert program == "proficio"
            statements.append(f"from proficio.cli import main as _main\n_main({arguments!r})")
    script = tmp_path / "page_examples.py"
    script.write_text("\n".join(statements), encoding="utf-8")
    printed = normalize_whitespace(run_python(script, directory=tmp_path))
    for output in OUTPUT.findall(page.read_text(encoding="utf-8")):
        assert normalize_whitespace(output) in printed


def test_dotted_names_resolve_after_importing_only_the_package():
    text = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
    names = set(re.findall(r"(?<![\w/.-])(?:pf|proficio)((?:\.[A-Za-z_]\w*)+)", text))
    names -= {".name", ".metadata"}  # the placeholder in `help(pf.name)`, and a key in files
    assert ".readers.read_parameters" in names
    # Importing a submodule binds it in its package, so each subpackage needs its own process.
    by_subpackage = defaultdict(list)
    for name in sorted(names):
        first = name.split(".")[1]
        by_subpackage[None if first in pf.__all__ else first].append(f"pf{name}")
    for expressions in by_subpackage.values():
        run_python("-c", "\n".join(["import proficio as pf", *expressions]))


def read_prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.MULTILINE | re.DOTALL)


def list_links(text):
    """Return the (path, anchor) of each local link."""
    return re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`\n]*`", "", text))


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.stem)
def test_links_resolve(page):
    for path, anchor in list_links(read_prose(page)):
        target = page.parent / (path or page.name)
        assert target.exists()
        assert not anchor or anchor in list_anchors(target)


@pytest.mark.parametrize("page", ["README.md", "docs/index.md"])
def test_the_table_of_pages_matches_the_navigation(page):
    navigation = re.findall(r"- (\S+\.md)", (ROOT / "mkdocs.yml").read_text("utf-8"))
    assert sorted([*navigation, "index.md"]) == sorted(path.name for path in PAGES[1:])
    table = "\n".join(re.findall(r"^\|.*", read_prose(ROOT / page), re.MULTILINE))
    assert [Path(path).name for path, _ in list_links(table)] == navigation


def test_the_reference_lists_every_public_name():
    text = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    assert [name for name in pf.__all__ if not re.search(rf"`{name}\b", text)] == []
    assert all(getattr(pf, name).__doc__ for name in pf.__all__)
