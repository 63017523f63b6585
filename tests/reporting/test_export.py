"""The scripts beside exported data reproduce proficio's estimates in R and in PSPP.

The tests that run a script need `Rscript` with survey and mitools, or `pspp`, on the PATH.
"""

import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import hadamard

import proficio as pf
from proficio import export_study

ROW_COUNT = 192
REPLICATES = [f"r{number}" for number in range(1, 9)]
PV_NAMES = ["p1", "p2", "p3"]
FAY = pf.Design.fay(REPLICATES, rho=0.3, weight="w")
ZONES = {"zone": "zone", "unit": "unit", "weight": "w"}
REPLICATE_DESIGNS = {
    "fay": FAY,
    "brr": pf.Design.brr(REPLICATES, weight="w"),
    "jk1": pf.Design.jk1(REPLICATES[::-1], weight="w"),
    "stored": pf.Design(replicates=REPLICATES, weight="w", sampling_pvs=1),
    "half": pf.Design.jackknife(**ZONES, sampling_pvs=2),
    "full": pf.Design.jackknife(**ZONES, full=True),
    "rescaled": pf.Design.fay(REPLICATES, rho=0.3, weight="senate"),
    "groups": pf.Design.by_group("country", {"A": FAY, "B": pf.Design.jackknife(**ZONES)}),
}
DESIGNS = REPLICATE_DESIGNS | {
    "taylor": pf.Design(weight="w", strata="zone", psu="unit", sample="country"),
    "clusters": pf.Design(psu="zone"),
}
ODD_TEXT = 'a"); stop("x\n`b\' $c\\ é /* !d {{ 1 }}'


def build_study(design):
    rng, rows = np.random.default_rng(1), np.arange(ROW_COUNT)
    data = pd.DataFrame({"w": rng.uniform(1, 3, ROW_COUNT), "zone": rows // 6 % 7})
    data = data.assign(unit=rows % 2, country=np.where(rows < 90, "A", "B"), senate=data["w"] * 5)
    signs = hadamard(8)[1:][data["zone"]] * (2 * data[["unit"]].to_numpy() - 1)
    data[REPLICATES] = data[["w"]].to_numpy() * (1 + 0.7 * signs)
    data["x"] = np.where(rows % 11 == 0, 99, rng.integers(5, size=ROW_COUNT))
    data[PV_NAMES] = rng.normal(500, 90, (ROW_COUNT, 1)) + rng.normal(0, 30, (ROW_COUNT, 3))
    data.loc[5, PV_NAMES] = np.nan
    return pf.Study(data, design=design, plausible={"math": PV_NAMES}, missing=[99])


def build_study_with_odd_names():
    study = build_study(FAY)
    names = {name: f"{ODD_TEXT}{name}" for name in ("w", *PV_NAMES, *REPLICATES)}
    return pf.Study(
        study.data.rename(columns=names).assign(pv=0, group=pd.Categorical([ODD_TEXT] * ROW_COUNT)),
        design=pf.Design.fay([names[name] for name in REPLICATES], rho=0.3, weight=names["w"]),
        plausible={ODD_TEXT: [names[name] for name in PV_NAMES]},
        codebook={"group": pf.Variable(ODD_TEXT)},
        name=ODD_TEXT,
    )


def compute_expected(study):
    results = pf.mean("math", study), pf.regress("math ~ x", study)
    return np.vstack([result.table()[["estimate", "se"]] for result in results])


def run_program(name, *arguments, directory):
    process = subprocess.run([name, *arguments], cwd=directory, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.fixture(scope="module")
def rscript():
    if not shutil.which("Rscript"):
        pytest.skip("Rscript is not installed")
    if subprocess.run(["Rscript", "-e", "library(survey); library(mitools)"]).returncode:
        pytest.skip("R lacks survey or mitools")
    return "Rscript"


def run_pspp(script, *commands):
    if not shutil.which("pspp"):
        pytest.skip("pspp is not installed")
    script.write_text("\n".join([script.read_text(), *commands, ""]))
    output = run_program("pspp", "-O", "format=csv", script.name, directory=script.parent)
    rows = re.findall(r"(-?\d*\.\d{5})\W+?(-?\d*\.\d{5})", output)
    return np.array(rows, float)


def test_the_r_script_reproduces_every_design(rscript, tmp_path):
    studies = {name: build_study(design) for name, design in DESIGNS.items()}
    lines = []
    for name, study in studies.items():
        script = export_study(study, tmp_path / f"{name}.rds")
        lines.append(f"""source("{script.name}")
            means <- with_pvs("math", function(sample) svymean(~pv, sample, na.rm = TRUE))
            slopes <- with_pvs("math", function(sample) svyglm(pv ~ x, sample))
            write.csv(cbind(c(coef(means), coef(slopes)), c(SE(means), SE(slopes))), "{name}.csv")
        """)
    (tmp_path / "check.R").write_text("\n".join(lines))
    run_program(rscript, "check.R", directory=tmp_path)
    for name, study in studies.items():
        actual = pd.read_csv(tmp_path / f"{name}.csv", index_col=0)
        assert_allclose(actual, compute_expected(study), rtol=1e-8, err_msg=name)


def test_r_reads_names_as_text_from_another_directory(rscript, tmp_path):
    (tmp_path / "my output").mkdir()
    script = export_study(build_study_with_odd_names(), tmp_path / "my output" / "it's $x.rds")
    printed = run_program(rscript, script, directory=tmp_path).split()[-2:]
    assert_allclose(np.array(printed, float), compute_expected(build_study(FAY))[0], rtol=1e-6)


def test_r_sees_factors_and_missing_values_and_keeps_the_metadata(rscript, tmp_path):
    data = {"sex": pd.Categorical(["M", "Omitted", "F"]), "n": [1, 99, 3], "y": [0.5, np.nan, 2]}
    study = pf.Study(data, missing=[99, "Omitted"], codebook={"sex": pf.Variable("Sexé")})
    study.write(tmp_path / "a.rds")
    code = """d <- readRDS("a.rds")
        stopifnot(identical(levels(d$sex), c("F", "M")), attr(d$sex, "label") == "Sex\\u00e9",
            identical(d$n, c(1L, NA, 3L)), identical(d$y, c(0.5, NA, 2)), is.na(d$sex[2]))
        d$added <- factor(c("u", "v", "u"))
        saveRDS(d, "b.rds")"""
    run_program(rscript, "-e", code, directory=tmp_path)
    restored = pf.read(tmp_path / "b.rds")
    pd.testing.assert_frame_equal(restored.data.drop(columns="added"), study.data)
    assert restored.column("added").tolist() == ["u", "v", "u"]


@pytest.mark.parametrize("name", REPLICATE_DESIGNS)
def test_the_spss_syntax_reproduces_every_replicate_design(tmp_path, name):
    study = build_study(DESIGNS[name])
    script = export_study(study, tmp_path / "a.sav")
    actual = run_pspp(script, "!with_pvs pvs=!pvs_math / predictors=x.")
    assert_allclose(actual, compute_expected(study), atol=1e-5)


def test_spss_reads_names_as_identifiers(tmp_path):
    script = export_study(build_study_with_odd_names(), tmp_path / "it's !x.sav")
    assert_allclose(run_pspp(script), compute_expected(build_study(FAY))[:1], atol=1e-5)


def parse_svyset(script, columns):
    """Return the weight, replicates and multipliers by the formulas in Stata's survey manual."""
    text = re.sub(r" ///\s+", " ", script)
    line = re.search(r"^svyset .* mse$", text, re.MULTILINE)[0]
    names = re.search(r"rweight\(([^,)]+)", line)[1]
    if "-" in names:
        first, last = map(columns.index, names.split("-"))
        names = " ".join(columns[first : last + 1])
    names = names.split()
    if "vce(brr)" in line:
        rho = float(match[1]) if (match := re.search(r"fay\((.*?)\)", line)) else 0
        multipliers = 1 / (len(names) * (1 - rho) ** 2)
    elif blocks := re.findall(r'`multipliers\' `= "(\S+) " \* (\d+)', text):
        multipliers = np.concatenate([[float(factor)] * int(count) for factor, count in blocks])
    else:
        multipliers = float(re.search(r"multiplier\((.*?)\)", line)[1])
    return re.search(r"pweight=(\w+)", line)[1], names, multipliers


@pytest.mark.parametrize("name", REPLICATE_DESIGNS)
def test_svyset_implies_the_sampling_variance(tmp_path, name):
    study = build_study(DESIGNS[name])
    script = export_study(study, tmp_path / "a.dta").read_text()
    data = pyreadstat.read_dta(str(tmp_path / "a.dta"))[0].dropna(subset="x")
    weight, replicates, multipliers = parse_svyset(script, list(data))
    means = np.array([np.average(data["x"], weights=data[w]) for w in (weight, *replicates)])
    se = np.sqrt(np.sum(multipliers * (means[1:] - means[0]) ** 2))
    assert_allclose([[means[0], se]], pf.mean("x", study).table()[["estimate", "se"]])
    assert "global pvs_math p1 p2 p3\n" in script


def test_stata_gets_only_identifiers_and_a_plain_file_name(tmp_path):
    study = build_study_with_odd_names()
    script = export_study(study, tmp_path / "a.dta").read_text()
    columns = pyreadstat.read_dta(str(tmp_path / "a.dta"))[0].columns
    macro, *names = re.search(r"^global (.*)", re.sub(r" ///\s+", " ", script), re.M)[1].split()
    assert macro.isidentifier() and len(names) == 3 and set(names) <= set(columns)
    assert not any(text in script for text in ('stop("', "$c", "/*", "`b' $"))
    with pytest.raises(pf.ProficioError, match=r"character '\$'"):
        export_study(study, tmp_path / "$a.dta")
    assert not (tmp_path / "$a.dta").exists()


def test_only_an_unedited_script_is_replaced(tmp_path):
    study, path = build_study(FAY), tmp_path / "a.rds"
    script = export_study(study, path)
    assert export_study(study.replace(design=DESIGNS["brr"]), path) == script == tmp_path / "a.R"
    edited = script.read_text().replace("library(survey)", "library(survey) # mine")
    script.write_text(edited)
    assert export_study(study, path) == tmp_path / "a_2.R"
    assert script.read_text() == edited


def test_an_export_reopens_with_its_design_and_is_exported_again(tmp_path):
    study = build_study(DESIGNS["full"])
    export_study(study, tmp_path / "a.rds")
    restored = pf.read(tmp_path / "a.rds")
    assert restored.design == study.design
    pd.testing.assert_frame_equal(restored.data[study.data.columns], study.data)
    export_study(restored, tmp_path / "b.rds")
    pd.testing.assert_frame_equal(pf.read(tmp_path / "b.rds").data, restored.data)
