"""Generation on transformers where a GPU or a long text would break it. The models run in this process."""

import functools

import pytest
import torch
from families import LONGROPE_SWITCH, WINDOW, Reference, save_family

from prefect_evals.engines.transformers.continuous import ContinuousBatch, is_exact_on
from prefect_evals.engines.transformers.padded import PaddedBatch
from prefect_evals.engines.transformers.runner import TransformersRunner
from prefect_evals.engines.worker.checkpoints import language_model_of
from prefect_evals.engines.worker.protocol import Request

pytestmark = pytest.mark.engines


@pytest.fixture(scope="module")
def phi(tmp_path_factory):
    return save_family("phi4", tmp_path_factory.mktemp("phi"))


@pytest.fixture(params=["padded", "continuous"])
def generate(request):
    return functools.partial(generate_in, {"padded": PaddedBatch, "continuous": ContinuousBatch}[request.param])


def generate_in(kind, model, requests, batch_size=32):
    runner = TransformersRunner(model, kind(model, None, batch_size, 8192))
    runner.add(requests)
    left = {request.key: request.max_tokens for request in requests}
    outputs = {key: [] for key in left}
    while left:
        for update in runner.step():
            outputs[update.key] = update.error or outputs[update.key] + update.token_ids
            if update.error or len(outputs[update.key]) == left[update.key]:
                del left[update.key]
                runner.end(update.key)
    return outputs


def tokens_held(keywords):
    """By the model's call, the rows times the longest of them."""
    return rows_in(keywords) * (int(keywords["position_ids"].max()) + 1)


def rows_in(keywords):
    return len(keywords["attention_mask" if "attention_mask" in keywords else "logits_to_keep"])


def prompt_of(length):
    return [20 + (7 * place * place + length) % 200 for place in range(length)]


def test_a_texts_longrope_depends_on_its_own_length_alone(phi):
    reference = Reference("phi4", phi)
    lengths = (200, LONGROPE_SWITCH - 2, LONGROPE_SWITCH + 20)
    padded = functools.partial(PaddedBatch, longrope_switch=LONGROPE_SWITCH)
    outputs = generate_in(padded, reference.model, [Request(str(length), prompt_of(length), 6) for length in lengths])
    for length in lengths:
        prompt, generated = prompt_of(length), outputs[str(length)]
        for count, token in enumerate(generated):
            assert reference.shortfall(prompt + generated[:count], [token]) < 0.001


def test_a_batch_that_runs_out_of_memory_is_halved_and_goes_on(phi, generate, capsys):
    model = Reference("phi4", phi).model
    requests = [Request(str(seed), prompt_of(10 + seed), 12, temperature=1, seed=seed) for seed in range(8)]
    expected = generate(model, requests)

    def limit_memory(module, arguments, keywords):
        if tokens_held(keywords) > 160:
            raise torch.OutOfMemoryError

    model.register_forward_pre_hook(limit_memory, with_kwargs=True)
    assert generate(model, requests) == expected
    assert "A batch of 8 ran out of memory" in capsys.readouterr().err
    beside_a_long_one = generate(model, [*requests, Request("long", prompt_of(200), 2)])
    assert "alone does not fit" in beside_a_long_one.pop("long")
    assert beside_a_long_one == expected


def test_short_texts_keep_their_batch_after_long_ones_ran_out_of_memory(phi, generate):
    model, batches = Reference("phi4", phi).model, []

    def limit_memory(module, arguments, keywords):
        if tokens_held(keywords) > 300:
            raise torch.OutOfMemoryError
        batches.append(rows_in(keywords))

    model.register_forward_pre_hook(limit_memory, with_kwargs=True)
    generate(model, [Request(str(number), prompt_of(length), 1) for number, length in enumerate([200] * 2 + [5] * 30)])
    assert max(batches) > 10


def test_the_device_is_waited_for_as_often_with_many_rows_as_with_one(phi, generate, monkeypatch):
    model = Reference("phi4", phi).model
    waits = []
    for name in ("tolist", "item", "__int__", "__float__", "__bool__"):
        read = getattr(torch.Tensor, name)
        monkeypatch.setattr(torch.Tensor, name, lambda tensor, read=read: waits.append(1) or read(tensor))

    def waits_for(count):
        waits.clear()
        settings = {"temperature": 1, "top_p": 0.9, "repetition_penalty": 1.2, "logprobs": True}
        generate(model, [Request(str(seed), prompt_of(9), 4, seed=seed, **settings) for seed in range(count)])
        return len(waits)

    assert 4 <= waits_for(16) == waits_for(1)


def watched(model):
    """The tokens and the rows of each call."""
    calls = []
    model.register_forward_pre_hook(
        lambda module, arguments, keywords: calls.append((keywords["input_ids"].numel(), rows_in(keywords))),
        with_kwargs=True,
    )
    return calls


@pytest.mark.parametrize("family", ["llama3", "gemma4", "deepseek-v3"])
def test_rows_that_share_prefixes_and_join_late_get_the_tokens_that_they_would_alone(family, tmp_path):
    reference = Reference(family, save_family(family, tmp_path))
    model = language_model_of(reference.model)
    assert is_exact_on(model, WINDOW if family == "gemma4" else None)
    openings = [prompt_of(40), prompt_of(40) + prompt_of(30), prompt_of(40)[:25], prompt_of(50), []]
    prompts = [opening + prompt_of(length) for opening in openings for length in (1, 3, 70)] + [prompt_of(40)] * 2
    requests = [Request(str(number), prompt, 2 + number % 7) for number, prompt in enumerate(prompts)]
    outputs = generate_in(ContinuousBatch, model, requests, batch_size=5)
    for request in requests:
        assert reference.shortfall(request.token_ids, outputs[request.key]) < 0.001


def test_a_shared_prefix_is_read_once(phi):
    model = Reference("phi4", phi).model
    calls = watched(model)
    generate_in(ContinuousBatch, model, [Request(str(last), [*prompt_of(100), last], 1) for last in range(20, 80)])
    assert sum(tokens for tokens, _ in calls) == 100 + 60


def test_a_row_that_overflows_spoils_no_other(tmp_path):
    model = Reference("llama3", save_family("llama3", tmp_path)).model
    others = [Request("long", [10] * 12, 8), *(Request(str(first), [first], 2) for first in range(20, 23))]
    expected = generate_in(ContinuousBatch, model, others, batch_size=2)
    model.get_input_embeddings().weight[11] = torch.inf
    outputs = generate_in(ContinuousBatch, model, [*others, Request("bad", [11] * 9, 2)], batch_size=2)
    assert "not finite" in outputs.pop("bad")
    assert outputs == expected


def test_a_row_takes_the_place_of_one_that_ends(phi):
    model = Reference("phi4", phi).model
    calls = watched(model)
    requests = [Request("long", [10], 12), *(Request(str(first), [first], 2) for first in range(20, 26))]
    generate_in(ContinuousBatch, model, requests, batch_size=2)
    assert [rows for _, rows in calls] == [2] * 12


@pytest.mark.parametrize("family", ["gemma2", "gpt-oss", "granite4", "mamba"])
def test_a_model_with_more_than_plain_attention_fails_the_trial(family, tmp_path):
    assert not is_exact_on(Reference(family, save_family(family, tmp_path)).model, None)
