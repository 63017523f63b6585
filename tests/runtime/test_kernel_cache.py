"""The disk cache of compiled kernels is keyed on everything that is compiled into them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import proficio

SOURCES = {
    "example_constants.py": "OFFSET = 1.0\n",
    "example_helper.py": """
from proficio.runtime.jit import compile_inline
from proficio.runtime.simd import broadcast, store
from proficio.example_constants import OFFSET

@compile_inline
def write_value(output):
    store(broadcast(2.0) + OFFSET, output, 0)
""",
    "example_kernel.py": """
from proficio.runtime.jit import compile_kernel
from proficio.example_helper import write_value

@compile_kernel
def fill_output(output):
    write_value(output)
""",
}
PROGRAM = """
import sys
import numpy as np
from proficio.example_kernel import fill_output

output = np.zeros(8)
fill_output(output)
print(output[0], "numba" in sys.modules)
"""


def replace_text(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert old in text
    path.write_text(text.replace(old, new), encoding="utf-8")


def test_a_kernel_is_recompiled_only_when_a_dependency_changes(tmp_path):
    package = tmp_path / "proficio"
    shutil.copytree(
        Path(proficio.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    for name, source in SOURCES.items():
        (package / name).write_text(source)

    def run_kernel():
        """Return the kernel's result and the number of compilation announcements."""
        process = subprocess.run(
            [sys.executable, "-B", "-c", PROGRAM],
            env=os.environ | {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": ""},
            capture_output=True,
            text=True,
        )
        assert process.returncode == 0, process.stderr
        result, has_imported_numba = process.stdout.split()
        announcement_count = process.stderr.count("compiling for this machine")
        assert has_imported_numba == str(announcement_count > 0)
        return float(result), announcement_count

    assert run_kernel() == (3.0, 1)
    replace_text(package / "runtime/progress.py", "_listener.get()", "_listener.get(None)")
    (package / "example_kernel.py").touch()
    assert run_kernel() == (3.0, 0)
    (cache_file,) = (package / "runtime/__pycache__").iterdir()
    cache_file.write_bytes(cache_file.read_bytes()[:-100])
    assert run_kernel() == (3.0, 1)
    replace_text(package / "example_helper.py", "2.0", "5.0")
    assert run_kernel() == (6.0, 1)
    replace_text(package / "example_constants.py", "1.0", "2.0")
    assert run_kernel() == (7.0, 1)
    replace_text(package / "runtime/intrinsics.py", '"fadd"', '"fmul"')
    assert run_kernel() == (10.0, 1)
    replace_text(package / "runtime/compiler.py", ', "arcp"', "")
    assert run_kernel() == (10.0, 1)
