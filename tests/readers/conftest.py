import gzip
import shutil

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import proficio as pf


@pytest.fixture(scope="session")
def primer_study(reference):
    return pf.read_naep(reference / "naep-primer/raw/data/M36NT2PM.dat")


@pytest.fixture(scope="session")
def primer_files(reference):
    """The Primer's lines and its layout, as bytes."""
    raw = reference / "naep-primer/raw"
    lines = gzip.decompress((raw / "data/M36NT2PM.dat.gz").read_bytes()).splitlines(keepends=True)
    return lines, (raw / "select/parms/M36NT2PM.fr2").read_bytes()


@pytest.fixture(scope="session")
def workbook_directory(reference):
    return reference / "timss/workbooks"


@pytest.fixture
def copy_file(tmp_path):
    return lambda source, name: shutil.copyfile(source, tmp_path / name)


@pytest.fixture
def write_iea_file(tmp_path):
    """Write a small student file in IEA's form: 40 students in 10 schools and 5 zones."""

    def write_file(name, country=1, labels=None, missing=None, has_design=True, **columns):
        rng = np.random.default_rng(country)
        school = np.arange(40) // 4
        stem = "ASRREA" if name[6] in "ra" else f"{name[0].upper()}SMMAT"
        data = {"IDCNTRY": country}
        if has_design:
            data |= {"IDSCHOOL": school + 1, "IDSTUD": np.arange(40) + 101}
            data |= {"TOTWGT": rng.uniform(1, 2, 40), "JKZONE": school // 2 + 1}
            data |= {"JKREP": school % 2}
            data |= {f"{stem}0{draw}": rng.normal(500, 80, 40) for draw in range(1, 6)}
        path = tmp_path / name
        pyreadstat.write_sav(
            pd.DataFrame(data | columns).astype(float),
            str(path),
            variable_value_labels=labels,
            missing_ranges=missing,
        )
        return path

    return write_file
