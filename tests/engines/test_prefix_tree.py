"""Scoring with a prefix tree and without, on real small models in this process."""

import random

import pytest
import torch
import transformers

from prefect_evals.engines.transformers.loglikelihood import TransformersNetwork
from prefect_evals.engines.worker.prefix_tree import attention_of
from prefect_evals.engines.worker.protocol import Request
from prefect_evals.engines.worker.scoring import Scorer

pytestmark = pytest.mark.engines

SHAPE = {"vocab_size": 32, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
WIDE = {"intermediate_size": 32, "num_key_value_heads": 1}
# With whether the tree suits it.
MODELS = {
    "llama": (WIDE, True),
    "gpt2": ({"n_positions": 40}, True),
    "qwen2": (WIDE, True),
    "mistral": (WIDE | {"sliding_window": 12}, True),
    "gemma3_text": (WIDE | {"sliding_window": 12, "layer_types": ["sliding_attention", "full_attention"]}, True),
    # It has no use for this key, so a tree that applied it would be wrong.
    "olmo": (WIDE | {"sliding_window": 12}, False),
    "bloom": ({}, False),
    "mamba": ({}, False),
}


class Counting(TransformersNetwork):
    fed = 0

    def extend(self, ids, *arguments):
        self.fed += len(ids)
        return super().extend(ids, *arguments)


def random_requests(draw, shots):
    def tokens(most):
        return draw.choices(range(3), k=draw.randint(1, most))

    requests = []
    for number in range(12):
        prompt = shots + tokens(6)
        tails = [tokens(5) for _ in range(4)]
        requests.append(Request(str(number), prompt, 1, continuations=[(tail, len(tail)) for tail in tails]))
    return requests


def scorer_for(kind, pack):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, initializer_range=0.3, **SHAPE, **MODELS[kind][0])
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    attention = attention_of(config.to_dict())
    network = Counting(model, attention)
    scorer = Scorer(network, attention, pack, longest=32, is_float32=True)
    scorer.use(None)
    return model, network, scorer


def sums_of(scorer, requests):
    updates = (update for step in scorer.steps(requests) for update in step)
    return {update.key: update.error or update.whole.loglikelihoods for update in updates}


@pytest.mark.parametrize("pack", [5, 64])
@pytest.mark.parametrize("kind", MODELS)
def test_the_sums_are_the_models_own_and_each_token_is_fed_once(kind, pack):
    model, network, scorer = scorer_for(kind, pack)
    draw = random.Random(0)
    shots = list(range(10, 30))
    for already_cached in (0, len(shots)):
        network.fed = 0
        requests = random_requests(draw, shots)
        completions = {update.key: update.whole for step in scorer.steps(requests) for update in step}
        for request in requests:
            completion = completions[request.key]
            top_tokens = 0
            for (tail, count), found, greedy in zip(
                request.continuations, completion.loglikelihoods, completion.greedy, strict=True
            ):
                with torch.no_grad():
                    logprobs = model(torch.tensor([request.token_ids + tail[:-1]])).logits[0, -count:].log_softmax(-1)
                assert found == pytest.approx(float(logprobs[range(count), tail].sum()), abs=0.001)
                assert greedy == (logprobs.argmax(-1).tolist() == tail)
                top_tokens += int((logprobs.argmax(-1) == torch.tensor(tail)).sum())
            assert completion.top_tokens == top_tokens
        fed = [request.token_ids + tail[:-1] for request in requests for tail, _ in request.continuations]
        distinct = {tuple(ids[: length + 1]) for ids in fed for length in range(len(ids))}
        assert network.fed == (len(distinct) - already_cached if MODELS[kind][1] else 0)


def test_a_model_with_no_tree_is_scored_in_batches_and_its_logits_in_slices():
    model, _, scorer = scorer_for("bloom", pack=64)
    batches, rows = [], []
    model.get_input_embeddings().register_forward_hook(lambda layer, inputs, output: batches.append(len(output)))
    model.get_output_embeddings().register_forward_hook(lambda layer, inputs, output: rows.append(output.shape[1]))
    sums_of(scorer, random_requests(random.Random(0), [10, 11]))
    assert max(batches) > 10
    rows.clear()
    sums_of(scorer, [Request("document", [1], 1, continuations=[([2] * 200, 200)])])
    assert rows == [64, 64, 64, 8]


@pytest.mark.parametrize("kind", ["llama", "bloom"])
def test_a_pass_that_runs_out_of_memory_is_halved(kind):
    model, _, scorer = scorer_for(kind, pack=256)
    requests = random_requests(random.Random(0), list(range(10, 30)))
    expected = sums_of(scorer, requests)
    refused = []

    def limit_memory(layer, inputs):
        if inputs[0].numel() > 70:
            refused.append(inputs[0].numel())
            raise torch.OutOfMemoryError

    model.get_input_embeddings().register_forward_pre_hook(limit_memory)
    document = Request("document", [1], 1, continuations=[([2] * 200, 200)])
    found = sums_of(scorer, [*requests, document])
    assert refused
    assert isinstance(found.pop("document"), str) == (kind == "bloom")
    assert found == {key: pytest.approx(sums, abs=0.001) for key, sums in expected.items()}
