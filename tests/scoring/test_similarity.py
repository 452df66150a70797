import shutil
import subprocess
import sys

import pytest
from project import summary_of

from prefect_evals.models.embeddings import fetch_embedding_model

MINI = "sentence-transformers/all-MiniLM-L6-v2"
TARGET = "The weather is lovely today."
ANSWERS = [TARGET, "It's so sunny outside!", "He drove to the stadium.", " "]
PROGRAM = """
import sys
from project import rows_of, summary_of
summary = summary_of(sys.argv[1])
print(*(row["scores"]["similarity"] for row in rows_of(summary)), "torch" in sys.modules)
"""


def spec_with(project, **options):
    records = [{"q": "q", "a": TARGET, "said": said} for said in ANSWERS]
    top = {"candidates": {"old": {"column": "said"}}}
    return project.spec(records, top=top, scorers=[{"name": "similarity"} | options])


def test_it_gives_the_cosines_that_sentence_transformers_documents_without_torch_here(project, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(sys.modules["project"].__file__).rpartition("/")[0], prepend=":")
    command = [sys.executable, "-c", PROGRAM, spec_with(project)]
    *scores, has_torch = subprocess.check_output(command, text=True).split()
    assert list(map(float, scores)) == pytest.approx([1, 0.6660, 0.1046, -1], abs=1e-4)
    assert has_torch == "False"


def test_a_model_is_known_by_its_content(project):
    on_hub = fetch_embedding_model(MINI, None, None)
    shutil.copytree(on_hub.folder, project.folder / "copy")
    assert fetch_embedding_model("copy", None, str(project.folder)).digest == on_hub.digest
    (project.folder / "copy/1_Pooling/config.json").write_text('{"pooling_mode_cls_token": true}')
    assert fetch_embedding_model("copy", None, str(project.folder)).digest != on_hub.digest


def test_only_the_content_is_in_a_versions_id(project, monkeypatch):
    monkeypatch.setattr("prefect_evals.scoring.embedder.Embedder.load", lambda self: None)
    monkeypatch.setattr("prefect_evals.scoring.embedder.Embedder.cosine", lambda self, first, second: 0.5)
    versions = []
    for name, weights in (("first", "same"), ("second", "same"), ("second", "other")):
        (project.folder / name).mkdir(exist_ok=True)
        (project.folder / name / "modules.json").write_text("[]")
        (project.folder / name / "model.safetensors").write_text(weights)
        versions.append(summary_of(spec_with(project, model=name))["version"])
    assert versions[0] == versions[1]
    assert versions[1] != versions[2]


def test_a_language_model_is_refused(project):
    assert "has no modules.json" in project.cli("check", spec_with(project, model="model"))[2]


def test_the_missing_extra_is_named(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    assert "its [similarity] extra" in project.cli("check", spec_with(project))[2]
