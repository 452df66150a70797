"""A header in another letter case, or below a title."""

import openpyxl
import pytest
from project import rows_of

CLEAN = "id,q,a,said\n1,Why?,yes,yes\n2,How?,no,yes\n"
KEYS = {"id": "id", "top": {"candidates": {"old": {"column": "said"}}}}


def save(path, text):
    if path.suffix != ".xlsx":
        return path.write_text(text.replace(",", "\t") if path.suffix == ".tsv" else text)
    book = openpyxl.Workbook()
    for line in text.splitlines():
        book.active.append(line.split(","))
    book.save(path)


@pytest.mark.parametrize("name", ["data.csv", "data.tsv", "data.xlsx"])
@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (CLEAN.replace("id,q,a,said", "ID,Q,a,Said"), "the field 'Q' is read as 'q'"),
        (f'Report; "May\n\n{CLEAN}', "below a title"),
        (f"Q,,,\nBy us,2024,x,y\n{CLEAN.replace('said', 'SAID')}", "below a title"),
    ],
)
def test_it_gives_the_clean_files_version_with_a_warning(project, name, text, warning):
    save(project.folder / name, CLEAN)
    clean = project.run(data=name, **KEYS)
    save(project.folder / name, text)
    status, output, log = project.cli("run", "spec.yaml")
    assert status == 0, log
    assert clean["version"] in output, log
    assert log.count(warning) == 1, log


def test_a_records_own_prompt_and_its_shots(project):
    save(project.folder / "data.csv", "Our questions\nPrompt,A\nWhy?,ok\nHow?,fine\n")
    rows = rows_of(project.run(data="data.csv", prompt=None, chat=False, shots={"data": "data.csv", "count": 1}))
    assert rows[0]["prompt"] == "How? fine\n\nWhy?"


def test_two_spellings_are_ambiguous(project):
    save(project.folder / "data.csv", "id,q,a,Said,SAID\n1,Why?,yes,yes,no\n")
    assert "Letter case counts" in project.refusal(data="data.csv", **KEYS)
