"""The ways in which records name images, and what they may not name."""

import base64
import hashlib
import http.server
import json
import os
import threading
import unicodedata

import datasets
import pytest
from project import lora_pair, read_jsonl, rows_of, summary_of, write_jsonl
from scripted_api import ScriptedApi, refused, said
from seeing import picture


def reference(file):
    return f"media/{hashlib.sha256(file.read_bytes()).hexdigest()}.png"


def encoded(file):
    return base64.b64encode(file.read_bytes()).decode()


def asked(*images, q="what?"):
    return [{"q": q, "a": "ok", "image": image} for image in images]


def chat(*parts):
    return {"a": "ok", "messages": [{"role": "user", "content": list(parts)}]}


def text(words):
    return {"type": "text", "text": words}


def test_each_spelling_of_one_image_is_one_request_and_one_file(seer):
    a = seer.folder / "a.png"
    (seer.folder / "in here").mkdir()
    (seer.folder / "in here" / "copy.jpg").write_bytes(a.read_bytes())
    spellings = ["a.png", " ./a.png ", str(a), a.as_uri(), "in here\\copy.jpg", ["a.png"], '["a.png"]', encoded(a)]
    spellings += [
        f"data:image/png;base64,{encoded(a)}",
        {"bytes": encoded(a), "path": "x.png"},
        {"bytes": None, "path": "a.png"},
    ]
    summary = seer.run(asked(*spellings), images="image")
    rows = rows_of(summary)
    assert [row["media"] for row in rows] == [[reference(a)]] * len(spellings)
    assert summary["requests"]["generated"] == 1
    assert [file.read_bytes() for file in (seer.store / "media").iterdir()] == [a.read_bytes()]
    assert not any(encoded(a) in row["input"] for row in rows)
    assert rows[0]["prompt"] == "<|turn|>user\n<image>what?<|end|><|turn|>assistant:"


def test_the_content_and_the_processor_are_in_the_key_and_the_name_is_not(seer):
    first = seer.run(asked("a.png", "b.png"), images="image")
    assert first["requests"]["generated"] == 2
    assert len({row["sample_id"] for row in rows_of(first)}) == 2
    (seer.folder / "a.png").rename(seer.folder / "moved.png")
    picture(7).save(seer.folder / "b.png")
    assert seer.run(asked("moved.png", "b.png"), images="image")["requests"] == {
        "generated": 1,
        "reused": 1,
        "failed": 0,
    }
    (seer.folder / "model" / "preprocessor_config.json").write_text('{"do_image_splitting": false}')
    assert seer.run(images="image")["requests"]["generated"] == 2


def test_a_text_keeps_its_key_beside_images(seer):
    seer.run(asked([]))
    assert seer.run(asked([], "a.png"), images="image")["requests"] == {"generated": 1, "reused": 1, "failed": 0}


@pytest.mark.parametrize("images", [["one", "two", "three"], ["{{ one }}", "{{ two[0] }}.png"], "{{ [one, two] }}"])
def test_fields_templates_and_lists(seer, images):
    (row,) = seer.rows([{"q": "?", "a": "ok", "one": "b.png", "two": "a.png", "three": None}], images=images)
    assert row["media"] == [reference(seer.folder / name) for name in ("b.png", "a.png")]


def test_shots_bring_their_images_and_a_sample_is_not_its_own_shot(seer):
    rows = seer.rows(asked("a.png", "b.png"), images="image", shots={"data": "data.jsonl", "count": 1})
    a, b = (reference(seer.folder / name) for name in ("a.png", "b.png"))
    assert [row["media"] for row in rows] == [[b, a], [a, b]]
    assert rows[0]["prompt"].count("<image>what?") == 2


def test_parts_keep_their_places_in_messages(seer):
    a, b = seer.folder / "a.png", seer.folder / "b.png"
    url = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{encoded(b)}"}}
    records = [chat(text("is "), {"type": "image", "image": "a.png"}, text(" like "), url), chat(text("plain"))]
    first, second = seer.rows(records, prompt=None, system="Look.", candidate={"fold_system": True})
    assert "Look.\n\nis <image> like <image><|end|>" in first["prompt"]
    assert [first["media"], second["media"]] == [[reference(a), reference(b)], None]
    assert encoded(b) not in first["input"]


def test_parts_that_only_mark_a_place_take_the_listed_images(seer):
    records = [chat(text("see "), {"type": "image"}) | {"images": ["c.png"]}]
    assert "as in `images: images`" in seer.refusal(records, prompt=None)
    (row,) = seer.rows(prompt=None, images="images")
    assert "see <image><|end|>" in row["prompt"]


@pytest.mark.parametrize("form", ["parquet", "saved", "hub", "imagefolder", "python"])
def test_the_image_columns_of_datasets(seer, form):
    files = [seer.folder / name for name in ("a.png", "b.png")]
    columns = {
        "q": ["?", "?"],
        "a": ["ok"] * 2,
        "image": [{"bytes": file.read_bytes(), "path": None} for file in files],
    }
    dataset = datasets.Dataset.from_dict(columns).cast_column("image", datasets.Image())
    data = {"parquet": "set/test.parquet", "saved": "set", "python": list(dataset)}.get(form, {"hub": "./set"})
    (seer.folder / "set").mkdir()
    if form == "saved":
        dataset.save_to_disk("set")
    elif form == "imagefolder":
        for file in files:
            (seer.folder / "set" / file.name).write_bytes(file.read_bytes())
        write_jsonl(
            seer.folder / "set/metadata.jsonl", [{"file_name": file.name, "q": "?", "a": "ok"} for file in files]
        )
    else:
        dataset.to_parquet("set/test.parquet")
    spec = json.loads(seer.spec(images="image").read_text())
    spec["benchmarks"]["quiz"]["data"] = data
    assert [row["media"] for row in rows_of(summary_of(spec))] == [[reference(file)] for file in files]


def test_each_file_of_a_glob_has_its_own_folder(seer):
    for seed, name in enumerate(["one", "two"]):
        (seer.folder / name).mkdir()
        picture(seed).save(seer.folder / name / "x.png")
        write_jsonl(seer.folder / name / "d.jsonl", asked("x.png"))
    rows = seer.rows(data="*/d.jsonl", images="image")
    assert [row["media"] for row in rows] == [[reference(seer.folder / name)] for name in ("a.png", "b.png")]


def test_a_bad_image_fails_its_own_row_by_name(seer):
    (seer.folder / "half.png").write_bytes((seer.folder / "a.png").read_bytes()[:90])
    os.mkfifo(seer.folder / "pipe.png")
    records = asked("gone.png", "half.png", "pipe.png", None, {"bytes": "AAAA"}, "a.png")
    records += asked("a.png", q="<image><image>")
    errors = [row["error"] for row in seer.rows(records, images="image")]
    assert errors[0].startswith("data.jsonl, line 1: the image 'gone.png' does not exist")
    assert errors[1].startswith("data.jsonl, line 2: the image 'half.png' is damaged")
    assert "'pipe.png' does not exist" in errors[2]
    assert "it has no image" in errors[3]
    assert "the image in the record is damaged" in errors[4]
    assert errors[5] is None
    assert "its text holds <image>" in errors[6]


def test_marks_in_a_text_place_its_images(seer):
    turns = [("human", "<image>\nwhat?"), ("gpt", "ok"), ("human", "and <image> here?")]
    record = {"a": "ok", "images": ["b.png", "a.png"], "messages": [{"from": who, "value": it} for who, it in turns]}
    (row,) = seer.rows([record], prompt=None, images="images")
    assert "user\n<image>what?<|end|>" in row["prompt"]
    assert "user\nand <image> here?<|end|>" in row["prompt"]
    assert row["media"] == [reference(seer.folder / name) for name in ("b.png", "a.png")]


def test_the_advice_for_records_without_images_works(seer):
    records = [*asked("a.png", None, ""), {"q": "?", "a": "ok"}]
    advice = "{{ image | default([], true) }}"
    assert all(advice in row["error"] for row in seer.rows(records, images="image")[1:])
    rows = seer.rows(images=advice)
    assert [(bool(row["media"]), row["error"]) for row in rows] == [(True, None), *[(False, None)] * 3]


def test_a_misspelt_field_among_several_is_refused(seer):
    records = [{"q": "?", "a": "ok", "front": "a.png"}, {"q": "?", "a": "ok", "front": "b.png", "back": "c.png"}]
    assert "no record has the field 'bakc'" in seer.refusal(records, images=["front", "bakc"])
    assert [len(row["media"]) for row in seer.rows(images=["front", "back"])] == [1, 2]


@pytest.mark.parametrize(
    ("record", "keys", "warning"),
    [
        ({"Photo": "a.png"}, {}, "'Photo' holds images, which are not sent"),
        ({"scan": {"bytes": "iVBORw0KGg" + "A" * 30}}, {}, "'scan' holds images, which are not sent"),
        (chat({"type": "image", "image": "a.png"}), {}, "`prompt` leaves out the images in 'messages'"),
        ({"image": "a.png"}, {"images": "{{ imag | default([]) }}"}, "no record has the field 'imag'"),
        ({"image": "a.png"}, {"images": "image"}, None),
        ({"image": "ubuntu:24.04", "file": "a.png"}, {}, None),
    ],
)
def test_images_that_are_not_sent_give_a_warning(seer, caplog, record, keys, warning):
    seer.run([{"q": "?", "a": "ok"} | record], **keys)
    said = [line for line in caplog.messages if line.startswith("Benchmark 'quiz'")]
    assert [warning in line for line in said] == ([True] if warning else [])


def test_an_accent_may_be_spelled_either_way(seer):
    (seer.folder / "a.png").rename(moved := seer.folder / unicodedata.normalize("NFD", "café.png"))
    (row,) = seer.rows(asked(unicodedata.normalize("NFC", "café.png")), images="image")
    assert row["media"] == [reference(moved)]


def test_what_is_no_path_says_why(seer):
    causes = [
        ("C:\\scans\\a.png", "drive of Windows"),
        ("model", "is a folder"),
        ("['a.png', 'b.png']", "If these are several"),
        ("a.png; b.png", "If these are several"),
        (["a.png", {"file": "b.png"}], '{"file": "b.png"}'),
    ]
    rows = seer.rows(asked(*(value for value, _ in causes), "a.png"), images="image")
    assert [cause in row["error"] for row, (_, cause) in zip(rows, causes, strict=False)] == [True] * len(causes)


@pytest.mark.parametrize("suffix", ["bmp", "tif", "avif"])
def test_bare_base64_of_the_rarer_formats(seer, suffix):
    picture(1).save(file := seer.folder / f"x.{suffix}")
    (row,) = seer.rows(asked(encoded(file)), images="image")
    assert row["media"] == [reference(file).replace(".png", f".{suffix}")]


def test_a_path_must_lie_under_the_datas_folder(seer):
    (seer.folder / "data").mkdir()
    (seer.folder / "data/link.png").symlink_to("../a.png")
    picture(5).save(seer.folder / "data/own.png")
    outside = ["../a.png", str(seer.folder / "a.png"), (seer.folder / "a.png").as_uri(), "link.png", "memory://a.png"]
    forged = {"q": "?", "a": "ok", "image": [], "_media": ["../a.png"]}
    write_jsonl(seer.folder / "data/d.jsonl", [*asked(*outside, "own.png"), forged])
    *refusals, own, plain = seer.rows(data="data/d.jsonl", images="image")
    assert ["outside the data's folder" in row["error"] for row in refusals] == [True] * len(outside)
    assert [own["error"], plain["error"], plain["media"]] == [None] * 3
    write_jsonl(seer.folder / "data/d.jsonl", asked("a.png"))
    assert seer.run(data="data/d.jsonl", images="image", image_folder=".")["complete"]


@pytest.fixture
def site(seer):
    """It serves a.png, and sends /away to its own other name. `paths` lists what it was asked."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.paths.append(self.path)
            self.send_response({"/a.png": 200, "/away": 302}.get(self.path, 404))
            self.send_header("Location", f"http://localhost:{server.server_port}/a.png")
            self.end_headers()
            self.wfile.write((seer.folder / "a.png").read_bytes())

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.paths, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_a_url_is_fetched_only_from_a_host_that_the_spec_lists(seer, site):
    records = asked(*(f"{site.url}/{path}" for path in ("a.png", "a.png", "away", "gone?token=secret")))
    assert "List it in `image_hosts`" in seer.refusal(records, images="image")
    assert site.paths == []
    rows = seer.rows(images="image", image_hosts=["127.0.0.1"])
    assert rows[0]["media"] == [reference(seer.folder / "a.png")]
    assert "is on the host 'localhost', which the spec does not allow" in rows[2]["error"]
    assert "status is 404" in rows[3]["error"]
    assert "secret" not in rows[3]["error"]
    assert sorted(site.paths) == ["/a.png", "/away", "/gone?token=secret"]


def test_data_on_the_web_has_its_images_beside_it(seer, web_root):
    folder, url = web_root
    (folder / "set").mkdir()
    for file in (folder / "set/a b.png", folder / "above.png"):
        picture(0).save(file)
    write_jsonl(folder / "set/d.jsonl", asked("a b.png", "../above.png", "%2e%2e/above.png"))
    beside, *above = seer.rows(data=f"{url}/set/d.jsonl", images="image")
    assert beside["media"] == [reference(seer.folder / "a.png")]
    assert ["outside the data's folder" in row["error"] for row in above] == [True, True]


def test_only_the_images_within_the_limit_are_read(seer):
    seer.run(asked("a.png", "b.png", "c.png"), images="image", limit=1)
    assert len(list((seer.store / "media").iterdir())) == 1


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"chat": False}, "`chat: false` cannot be combined with images"),
        ({"truncate": "left"}, "`truncate` cannot be combined with images"),
        ({"images": "imag"}, "no record has the field 'imag'"),
        ({"image_hosts": "https://example.com/"}, "no host's name"),
        ({"generation": {"beams": 2}}, "cannot honour `beams` with images"),
        ({"candidate": {"chat_template": "{{ messages[0].content }}"}}, "the chat template leaves images out"),
    ],
)
def test_what_would_drop_an_image_is_refused(seer, keys, cause):
    assert cause in seer.refusal(asked("a.png"), **{"images": "image"} | keys)


def test_a_model_that_cannot_see_is_refused(seer):
    (seer.folder / "model/preprocessor_config.json").unlink()
    (seer.folder / "model/processor_config.json").unlink()
    assert "the model cannot see" in seer.refusal(asked("a.png"), images="image")
    assert "the model cannot see" in seer.refusal([chat({"type": "image", "path": "a.png"})], prompt=None)
    assert not seer.store.exists()


def test_an_adapter_of_the_vision_tower_must_be_merged(seer):
    seer.adapter(tensors=lora_pair() | lora_pair("base_model.model.model.vision_model.layers.0.q_proj"))
    assert "set `merge: true`" in seer.refusal(asked("a.png"), images="image", candidate={"adapter": "adapter"})


def served(api):
    return {"model": "bot", "revision": "v1", "engine": api.engine}


def test_a_server_gets_the_image_itself_and_a_judge_gets_it_too(seer):
    with ScriptedApi(lambda call: said("Grade: 5")) as api:
        judge = {"name": "judge", "candidate": "tiny", "rubric": "Be right."}
        seer.run(asked("a.png"), images="image", candidate=served(api), scorers=[judge])
        answering, judging = (call.asked for call in api.calls)
        seer.run(images="image", candidate=served(api), scorers=[judge | {"images": False}])
        assert isinstance(api.calls[2].asked, str)
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{encoded(seer.folder / 'a.png')}"}}
    assert answering == [image, text("what?")]
    assert judging[0] == image


def test_a_server_that_cannot_see_ends_at_its_first_replies(seer):
    with ScriptedApi(lambda call: refused(400, "bot is not a multimodal model")) as api:
        records = [record for number in range(20) for record in asked("a.png", q=str(number))]
        rows = seer.rows(records, images="image", candidate={"model": "bot", "engine": api.engine | {"concurrency": 1}})
        assert len(api.calls) < 20
        completions = {"model": "bot", "tokenizer": "model", "engine": api.engine | {"api": "completions"}}
        assert "set `api: chat`" in seer.refusal(images="image", candidate=completions)
    assert all("Serve a model that can see" in row["error"] for row in rows)


def test_a_judge_that_cannot_see_says_so_or_is_refused(seer):
    seer.model("blind", replies={"": "Grade: 5"})
    top = {"candidates": {name: {"model": name, "engine": seer.engine} for name in ("model", "blind")}}
    judge = {"name": "judge", "candidate": "blind", "rubric": "Be right."}
    keys = {"images": "image", "top": top, "candidates": ["model"]}
    assert "the model cannot see" in seer.refusal(asked("a.png"), scorers=[judge | {"images": True}], **keys)
    status, _, log = seer.cli("run", seer.spec(scorers=[judge], **keys))
    assert status == 0
    assert "the judge will grade without the images" in log


APPLICATION = """
def pictures(prompt, images):
    return f"{prompt} {[image.size for image in images]}"

def parts(messages):
    return messages[0]["content"][0]["image_url"]["url"][:22]

def whole(record):
    return f"{sorted(record)} {record['image'][:22]}"

def blind(prompt):
    return prompt
"""


def test_a_function_gets_pictures_or_parts_and_one_that_takes_neither_is_refused(seer):
    (seer.folder / "app.py").write_text(APPLICATION)
    records = asked(encoded(seer.folder / "a.png"))
    assert "take `images` or `messages`" in seer.refusal(
        records, images="image", top={"candidates": {"f": {"function": "app:blind"}}}
    )
    top = {"candidates": {name: {"function": f"app:{name}"} for name in ("pictures", "parts", "whole")}}
    assert [row["output"] for row in seer.rows(images="image", top=top)] == [
        "what? [(60, 40)]",
        "data:image/png;base64,",
        "['a', 'image', 'q'] data:image/png;base64,",
    ]


def test_generate_writes_the_records_as_they_came(seer):
    record = chat({"type": "image", "base64": encoded(seer.folder / "a.png")}, text("?"))
    write_jsonl(seer.folder / "in.jsonl", [record])
    assert seer.cli("generate", "--input", "in.jsonl", "--output", "out.jsonl", *seer.engine_flags)[0] == 0
    (written,) = read_jsonl(seer.folder / "out.jsonl")
    assert written == record | {"answer": written["answer"]}


def test_init_finds_the_image_column(seer):
    records = [{"picture_file": f"{name}.png", "ask": "Why?", "label": name} for name in "abc"]
    write_jsonl(seer.folder / "quiz.jsonl", records)
    status, output, _ = seer.cli("init", "quiz.jsonl", "--model", "model")
    assert status == 0
    assert "The images are in 'picture_file'" in output
    assert "The prompt is made of 'ask'" in output
    assert "images: picture_file" in (seer.folder / "spec.yaml").read_text()


@pytest.mark.parametrize(
    ("output", "target", "score"),
    [
        *[(" 5.5.", "5.32", 1), ("5.6", "5.32", 0), ("-10.4", "-10", 1), ("50%", "0.5", 1), ("50%", "50", 0)],
        *[("MYANMAR", "Myanmar", 1), ("It is Myanmar", "Myanmar", 0), ("0", "0", 1), ("0.0", "0", 0), ("nan", "3", 0)],
    ],
)
def test_chartqas_relaxed_accuracy(seer, output, target, score):
    records = [{"image": "a.png", "query": "?", "label": [target], "said": output}]
    keys = dict.fromkeys(["prompt", "target", "scorers"]) | {"top": {"candidates": {"stored": {"column": "said"}}}}
    assert seer.rows(records, use="chartqa", **keys)[0]["scores"] == {"relaxed_accuracy": score}
