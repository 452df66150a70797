"""Generation on transformers where a GPU or a long text would break it. The models run in this process."""

import pytest
import torch
from families import LONGROPE_SWITCH, Reference, save_family

from prefect_evals.engines.transformers.runner import TransformersRunner
from prefect_evals.engines.worker.protocol import Request

pytestmark = pytest.mark.engines


@pytest.fixture(scope="module")
def phi(tmp_path_factory):
    return save_family("phi4", tmp_path_factory.mktemp("phi"))


def generate(model, requests):
    runner = TransformersRunner(model, 32, 8192, LONGROPE_SWITCH)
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


def prompt_of(length):
    return [20 + (7 * place * place + length) % 200 for place in range(length)]


def test_a_texts_longrope_depends_on_its_own_length_alone(phi):
    reference = Reference("phi4", phi)
    lengths = (200, LONGROPE_SWITCH - 2, LONGROPE_SWITCH + 20)
    outputs = generate(reference.model, [Request(str(length), prompt_of(length), 6) for length in lengths])
    for length in lengths:
        prompt, generated = prompt_of(length), outputs[str(length)]
        for count, token in enumerate(generated):
            assert reference.shortfall(prompt + generated[:count], [token]) < 0.001


def test_a_batch_that_runs_out_of_memory_is_halved_and_goes_on(phi, capsys):
    model = Reference("phi4", phi).model
    requests = [Request(str(seed), prompt_of(10 + seed), 12, temperature=1, seed=seed) for seed in range(8)]
    expected = generate(model, requests)

    def limit_memory(module, arguments, keywords):
        if keywords["attention_mask"].numel() > 160:
            raise torch.OutOfMemoryError

    model.register_forward_pre_hook(limit_memory, with_kwargs=True)
    assert generate(model, requests) == expected
    assert "A batch of 8 ran out of memory" in capsys.readouterr().err
    beside_a_long_one = generate(model, [*requests, Request("long", prompt_of(200), 2)])
    assert "alone does not fit" in beside_a_long_one.pop("long")
    assert beside_a_long_one == expected


def test_short_texts_keep_their_batch_after_long_ones_ran_out_of_memory(phi):
    model, batches = Reference("phi4", phi).model, []

    def limit_memory(module, arguments, keywords):
        if keywords["attention_mask"].numel() > 300:
            raise torch.OutOfMemoryError
        batches.append(len(keywords["attention_mask"]))

    model.register_forward_pre_hook(limit_memory, with_kwargs=True)
    generate(model, [Request(str(number), prompt_of(length), 1) for number, length in enumerate([200] * 2 + [5] * 30)])
    assert batches[-1] > 10


def test_the_device_is_waited_for_as_often_with_many_rows_as_with_one(phi, monkeypatch):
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
