"""Images in the store: for lanes elsewhere, comparisons, `verify`, `prune`, `export` and the report."""

import json
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from project import read_jsonl, rows_of, summary_of
from reporting import chromium
from seeing import picture

from prefect_evals.dataset.prompts.clusters import Asked, cluster_labels
from prefect_evals.planning.make_plan import start_plan
from prefect_evals.spec import load_spec


def asked(*images):
    return [{"id": number, "q": "what?", "a": "ok", "image": image} for number, image in enumerate(images)]


def stored(seer):
    return sorted(f"media/{file.name}" for file in (seer.store / "media").iterdir())


def test_a_lane_elsewhere_gets_its_images_from_the_store(seer, pool, monkeypatch):
    monkeypatch.setenv("PREFECT_EVALS_CACHE", str(seer.folder / "cache"))
    (seer.folder / "app.py").write_text("def size(images):\n    return str(images[0].size)")
    spec = seer.spec(asked("a.png"), images="image", top={"candidates": {"f": {"function": "app:size", "pool": "gpu"}}})
    pool.before = lambda title: len(pool.titles) > 1 and (seer.folder / "a.png").unlink(missing_ok=True)
    summary = summary_of(spec, f"memory://{seer.folder.name}", hooks=seer.hooks)
    assert summary["requests"] == {"generated": 1, "reused": 0, "failed": 0}
    assert not (seer.folder / "a.png").exists()
    assert len(list((seer.folder / "cache/media").iterdir())) == 1


def test_one_question_on_other_images_is_no_copy_and_a_changed_image_is_another_question(seer):
    first = seer.run(asked("a.png", "b.png", "c.png", "a.png"), images="image", id="id")
    samples = (Asked(row["input"], row["prompt"], row["target"]) for row in rows_of(first))
    assert cluster_labels({"prompt": "{{ q }}", "images": "image"}, samples).tolist() == [0, 1, 2, 0]
    picture(9).save(seer.folder / "b.png")
    second = seer.run(images="image", id="id")
    _, output, log = seer.cli("compare", f"demo@{first['version']}", f"demo@{second['version']}")
    assert re.search(r"\b1 .*other content", output + log)


def test_verify_finds_a_changed_or_missing_image_and_a_run_restores_it(seer):
    seer.run(asked("a.png", "b.png"), images="image")
    changed, missing = stored(seer)
    (seer.store / changed).write_bytes(b"other")
    (seer.store / missing).unlink()
    status, output, _ = seer.cli("verify")
    assert status == 3
    assert f"{changed} has changed" in output
    assert f"{missing} is missing" in output
    assert "missing or damaged" in seer.cli("export", "demo", "--output", "rows.jsonl")[2]
    (seer.store / changed).unlink()
    seer.run(images="image")
    assert seer.cli("verify")[0] == 0


def test_prune_removes_only_the_images_that_no_remaining_version_uses(seer):
    seer.run(asked("a.png", "b.png"), images="image")
    (seer.folder / "shots.jsonl").write_text(json.dumps(asked("c.png")[0]))
    (row,) = seer.rows(asked("a.png"), images="image", shots={"data": "shots.jsonl", "count": 1})
    (seer.store / "media/notes.txt").touch()
    seer.json("prune", "--yes", "--grace-hours", 0)
    assert len(stored(seer)) == 4
    seer.json("prune", "--keep", 1, "--yes", "--grace-hours", 0)
    assert stored(seer) == sorted([*row["media"], "media/notes.txt"])
    assert seer.cli("verify")[0] == 0


def test_rows_names_a_rows_image(seer):
    (row,) = seer.rows(asked("a.png"), images="image")
    assert f"images    {row['media'][0]}" in seer.cli("rows", "demo")[1]


def test_an_export_has_its_images_beside_it(seer):
    seer.run(asked("a.png"), images="image")
    assert seer.cli("export", "demo", "--output", "out/rows.jsonl")[0] == 0
    (row,) = read_jsonl(seer.folder / "out/rows.jsonl")
    assert (seer.folder / "out" / row["media"][0]).read_bytes() == (seer.folder / "a.png").read_bytes()


def test_the_reports_thumbnails_keep_to_their_share_of_its_size(seer, monkeypatch):
    monkeypatch.setattr("prefect_evals.results.report.thumbnails._MOST_BYTES", 120_000)
    for seed in range(5):
        noise = np.random.default_rng(seed).integers(0, 256, (400, 400, 3), np.uint8)
        Image.fromarray(noise).save(seer.folder / f"{seed}.png")
    page = Path(seer.run(asked(*(f"{seed}.png" for seed in range(5))), images="image")["report"]).read_text()
    thumbnails = re.findall(r"data:image/jpeg;base64,[^\"]+", page)
    assert 0 < len(thumbnails) < 5
    assert sum(map(len, thumbnails)) <= 120_000


@pytest.mark.browser
def test_the_report_shows_a_samples_image(seer):
    report = seer.run(asked("a.png"), images="image")["report"]
    with chromium() as browser, browser.new_page(offline=True) as page:
        page.goto(Path(report).as_uri())
        assert page.locator("article img").evaluate("async image => (await image.decode(), image.naturalWidth)") == 60


def test_reading_ten_times_the_images_takes_no_more_memory(seer):
    def peak(count):
        for seed in range(count):
            noise = np.random.default_rng(seed).integers(0, 256, (100, 100, 3), np.uint8)
            Image.fromarray(noise).save(seer.folder / f"{seed}.bmp")
        spec = load_spec(seer.spec(asked(*(f"{seed}.bmp" for seed in range(count))), images="image"))
        (scratch := seer.folder / f"scratch{count}").mkdir()
        tracemalloc.start()
        start_plan(spec, str(seer.store), None, scratch)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    # The further images have 8 MB.
    assert peak(30) + 2_000_000 > peak(300)
