"""Each family that sees, on the engines that run in this process, against plain transformers."""

import functools
import hashlib
import importlib
import io
import os
import sys
from dataclasses import replace

import pytest
from seeing import SEEING_FAMILIES, SeeingReference, asking, picture, save_seeing_model

from prefect_evals.engines.openvino.engine import describe, describe_for_model
from prefect_evals.engines.process import run_job
from prefect_evals.engines.registry import default_options
from prefect_evals.engines.worker.protocol import LoadConfig, Request
from prefect_evals.engines.worker.seeing import VisionModel
from prefect_evals.engines.worker.traits import traits_of
from prefect_evals.media.processor import read_settings
from prefect_evals.models.files import read_config

pytestmark = pytest.mark.engines

PICTURES = [picture(0), picture(1, (40, 90)), picture(2)]
CASES = [("what is it", [0]), ("what is that other thing", [0]), ("what is it", [2]), ("both", [1, 0]), ("none", [])]
# An export takes long. That of Idefics3 is tested with the whole pipeline, and TEST_EXPORTS can name more.
EXPORTED = os.environ.get("TEST_EXPORTS", "qwen2_5_vl").split()
PAIRS = [("transformers", name) for name in SEEING_FAMILIES] + [("openvino", name) for name in EXPORTED]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """By family, a folder with its `model`, in which its export is kept too."""
    return functools.cache(lambda family: save_seeing_model(family, tmp_path_factory.mktemp(family) / "model"))


def load(engine, folder, **changes):
    options = default_options(engine)
    module = importlib.import_module(options.worker_module)
    settings = options.for_worker() | changes
    settings["identity"] = module.describe(settings, False).identity
    config = LoadConfig(300, 8, 300, 0, 0, None, "", scores=True, images=2, original_folder=str(folder))
    config = config._replace(compiled=str(folder.with_name("compiled")), tokenizer=str(folder / "tokenizer.json"))
    loaded = folder.with_name("export") if engine == "openvino" else folder
    if not loaded.exists():
        arguments = {"options": settings, "source": folder, "out": loaded, "sizes": {"sees": True}}
        run_job(sys.executable, "build", module=options.worker_module, **arguments)
    runner = module.load(settings, str(loaded), config)
    runner.use(None)
    return runner


def stored(image, folder):
    content = io.BytesIO()
    image.save(content, "PNG")
    file = folder / f"{hashlib.sha256(content.getvalue()).hexdigest()}.png"
    file.write_bytes(content.getvalue())
    return str(file)


def request_for(key, chat, reference, family, folder):
    prompt = reference.processor.apply_chat_template(chat, add_generation_prompt=True)
    files = [stored(part["image"], folder.parent) for part in chat[0]["content"] if part["type"] == "image"]
    placeholder = SEEING_FAMILIES[family].placeholder
    media = {"files": files, "prompt": prompt, "placeholder": placeholder, "processor": read_settings(folder)}
    return Request(key, reference.processor.tokenizer.encode(prompt), 6, logprobs=True, media=media if files else None)


def updates_of(runner, requests):
    runner.add(requests)
    left, found = {request.key: request.max_tokens for request in requests}, {request.key: [] for request in requests}
    while left:
        for update in runner.step():
            assert not update.error
            found[update.key].append(update)
            if update.whole or len(found[update.key]) == left[update.key]:
                del left[update.key]
                runner.end(update.key)
    return found


@pytest.mark.parametrize(("engine", "family"), PAIRS)
def test_it_generates_and_scores_as_transformers_does_and_encodes_each_image_once(engine, family, folders, monkeypatch):
    folder = folders(family)
    reference, runner = SeeingReference(folder), load(engine, folder)
    encoded, encode = [], VisionModel.encode
    monkeypatch.setattr(VisionModel, "encode", lambda *arguments: encoded.append(1) or encode(*arguments))
    chats = [[asking(text, *(PICTURES[index] for index in indices))] for text, indices in CASES]
    answer, requests = reference.processor.tokenizer.encode("no way"), []
    for number, chat in enumerate(chats):
        request = request_for(str(number), chat, reference, family, folder)
        requests += [request, replace(request, key=f"scored {number}", continuations=[(answer, len(answer))])]
    found = updates_of(runner, requests)
    for number, chat in enumerate(chats):
        token_ids, logprobs, length = reference.generate(chat, 6)
        steps = found[str(number)][: len(token_ids)]
        assert [update.token_ids[0] for update in steps] == token_ids
        assert [update.logprobs[0] for update in steps] == pytest.approx(logprobs, abs=0.002)
        assert steps[0].prompt_tokens == (length if CASES[number][1] else None)
        (scored,) = found[f"scored {number}"]
        assert scored.whole.loglikelihoods == pytest.approx([reference.loglikelihood(chat, "no way")], abs=0.005)
    on_one, on_another = (found[f"scored {number}"][0].whole.loglikelihoods[0] for number in (0, 2))
    assert abs(on_one - on_another) > 0.02, "the model must tell pictures apart"
    assert len(encoded) == len(PICTURES)


def test_openvino_rounds_the_cache_of_images_only_when_asked_to_and_then_under_another_key(folders):
    folder = folders("qwen2_5_vl")
    request = request_for("0", [asking("what is it", PICTURES[0])], SeeingReference(folder), "qwen2_5_vl", folder)
    traits = traits_of(read_config(folder / "config.json"), os.listdir(folder), None, None, is_shown_images=True)
    logprobs, identities = [], []
    for changes in ({}, {"cache_precision": "f16"}):
        updates = updates_of(load("openvino", folder, **changes), [request])["0"]
        logprobs.append([update.logprobs[0] for update in updates])
        options = default_options("openvino").for_worker() | changes
        identities.append(describe_for_model(describe(options, False), options, traits).identity)
    assert logprobs[0] != logprobs[1] == pytest.approx(logprobs[0], abs=0.05)
    assert identities[1] == identities[0] | {"images_cache": "f16"} != identities[0]


def test_genais_own_pipeline_agrees_on_pictures_that_need_no_resizing(folders):
    folder = folders("qwen2_5_vl")
    reference, runner = SeeingReference(folder), load("openvino", folder, pipeline="stateful", cache_precision="f32")
    pictures = [picture(seed, (84, 56)) for seed in range(3)]
    chats = [[asking("what is it", *images)] for images in (pictures[:1], pictures[2:], pictures[:2], [])]
    requests = [request_for(str(number), chat, reference, "qwen2_5_vl", folder) for number, chat in enumerate(chats)]
    found = updates_of(runner, [replace(request, logprobs=False) for request in requests])
    expected = [reference.generate(chat, 6)[0] for chat in chats]
    assert expected[0] != expected[1], "the model must tell pictures apart"
    assert [[update.token_ids[0] for update in updates] for updates in found.values()] == expected
