"""Write `readers/data/codebooks/` from OECD's codebooks for PISA 2022 and PIAAC cycle 2.

    python validation/agency_codebooks.py PISA_WORKBOOK PIAAC_WORKBOOK

Only facts are kept: each item's scale and scores, each variable's numeric missing codes, and the
categories of PIAAC's background variables.
"""

import argparse
import gzip
import io
import json
import re
import textwrap
from collections import defaultdict
from pathlib import Path

import pandas as pd

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "src/proficio/readers/data/codebooks"
PISA_SCALES = {"M": "math", "R": "reading", "S": "science", "F": "flit", "T": "creative_thinking"}
PIAAC_SCALES = {
    "Literacy (computer)": "literacy",
    "Numeracy (computer)": "numeracy",
    "Adaptive problem solving (computer)": "problem_solving",
}
PIAAC_LEFT_OUT = {
    "Reading components (computer)": "reading components",
    "Numeracy components (computer)": "numeracy components",
    "Tutorial": "tutorial items",
}
PIAAC_LABELLED_DOMAINS = (
    "Background questionnaire",
    "Data Processing",
    "Doorstep Interview",
    "Sampling / weighting",
)
PISA_MISSING_LABELS = ("Not Applicable", "Invalid", "Missing")

# The names in each TOML table, by the table's header and its other lines.
type Groups = dict[tuple[str, str], list[str]]


def read_sheets(path: Path) -> dict[str, pd.DataFrame]:
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return pd.read_excel(io.BytesIO(content), None, dtype=str, na_filter=False, engine="calamine")


def format_item(scale: str, labels: dict[str, str]) -> str:
    """Return the lines that give an item's scale and the score of each answer code."""
    full_score = 1 + any("Partial" in label for label in labels.values())
    scores = []
    for code, label in labels.items():
        if re.search("No credit|Incorrect", label, re.IGNORECASE):
            scores.append(f"{code} = 0")
        elif re.search("Partial|Full|Correct", label):
            scores.append(f"{code} = {1 if 'Partial' in label else full_score}")
    return f'scale = "{scale}"\nscores = {{ {", ".join(scores)} }}'


def build_pisa_groups(sheets: dict[str, pd.DataFrame]) -> Groups:
    variables: dict[str, dict[str, str]] = {}
    for sheet in sheets.values():
        for name, code, label in zip(sheet["NAME"], sheet["VAL"], sheet["LABEL"], strict=True):
            if name:
                labels = variables.setdefault(name.upper(), {})
            if code and code != "SYSTEM MISSING":
                labels[code] = label
    groups: Groups = defaultdict(list)
    for name, labels in variables.items():
        missing = {
            int(code.rpartition("/")[2])
            for code, label in labels.items()
            if code.startswith(".") or (label in PISA_MISSING_LABELS and code.startswith("9"))
        }
        if missing:
            groups["missing", f"codes = {sorted(missing)}"].append(name)
        if "Incorrect" in labels.values():
            reason = "indicators of correct rows" if name.endswith("W") else "parts of scored items"
            groups["left_out", f'reason = "{reason}"'].append(name)
        elif any(re.search("(No|Full) credit", label) for label in labels.values()):
            if name.endswith("C2"):
                groups["left_out", 'reason = "shortened copies of scored items"'].append(name)
            else:
                scale = PISA_SCALES[name.lstrip("CDP")[0]]
                groups["items", format_item(scale, labels)].append(name)
    return groups


def build_piaac_groups(sheet: pd.DataFrame) -> Groups:
    groups: Groups = defaultdict(list)
    for _, row in sheet.iterrows():
        name, domain = row["Variable"].upper(), row["Domain"]
        missing = re.findall(r"(?:^|; )(\d+): ", row["Missing Scheme Detailed: SPSS"])
        if missing:
            groups["missing", f"codes = {sorted(map(int, missing))}"].append(name)
        if not re.fullmatch(r"[CDE]\w+\dS", name):
            continue
        if domain in PIAAC_SCALES:
            labels = dict(pair.split(": ") for pair in row["Value Scheme Detailed"].split("; "))
            groups["items", format_item(PIAAC_SCALES[domain], labels)].append(name)
        elif domain in PIAAC_LEFT_OUT:
            groups["left_out", f'reason = "{PIAAC_LEFT_OUT[domain]}"'].append(name)
    return groups


def build_piaac_label_groups(sheet: pd.DataFrame) -> Groups:
    groups: Groups = defaultdict(list)
    for _, row in sheet[sheet["Domain"].isin(PIAAC_LABELLED_DOMAINS)].iterrows():
        pairs = re.findall(r"(\d+): (.*?)(?:; (?=\d+: )|$)", row["Value Scheme Detailed"])
        if len(pairs) > 1 and not row["Variable"].startswith(("CNTRYID", "VEMETHOD")):
            lines = (
                f"labels.{int(code)} = {json.dumps(label.strip(), ensure_ascii=False)}"
                for code, label in pairs
            )
            groups["values", "\n".join(lines)].append(row["Variable"].upper())
    return groups


def write_codebook(name: str, source: str, groups: Groups) -> None:
    tables = [f"# Written by validation/agency_codebooks.py from {source}."]
    for (header, lines), names in sorted(groups.items(), key=lambda group: group[0][0]):
        tables.append(
            f"[[{header}]]\n{lines}\nnames = '''\n{textwrap.fill(' '.join(names), 100)}'''"
        )
    (OUTPUT_DIRECTORY / f"{name}.toml").write_text("\n\n".join(tables) + "\n", "utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pisa", type=Path)
    parser.add_argument("piaac", type=Path)
    paths = parser.parse_args()
    pisa_groups = build_pisa_groups(read_sheets(paths.pisa))
    write_codebook("pisa_2022", "OECD's PISA 2022 codebook of 27 June 2024", pisa_groups)
    piaac_sheet = read_sheets(paths.piaac)["PUF"]
    piaac_source = "OECD's PIAAC cycle 2 international codebook"
    write_codebook("piaac_2", piaac_source, build_piaac_groups(piaac_sheet))
    write_codebook("piaac_2_labels", piaac_source, build_piaac_label_groups(piaac_sheet))
