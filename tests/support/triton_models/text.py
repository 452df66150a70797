"""`preprocessing` and `postprocessing`, and `tensorrt_llm_bls`, which does both around a call of the inner model."""

import functools
import itertools
import json
import os
import uuid
from pathlib import Path

import numpy as np
import triton_python_backend_utils as pb
from tokenizers import Tokenizer

FOR_THE_INNER_MODEL = json.loads(os.environ["TRITON_RENAMED"])


@functools.cache
def read_served(folder):
    vocab_size = json.loads(Path(folder, "config.json").read_text())["vocab_size"]
    return Tokenizer.from_file(f"{folder}/tokenizer.json"), vocab_size


def served():
    return read_served(json.loads(Path(os.environ["TRITON_STATE"], "script.json").read_text())["folder"])


def preprocess(given):
    tokenizer, vocab_size = served()

    def words(name, add_special_tokens):
        texts = given[name][0] if name in given else ()
        return [tokenizer.encode(text.decode(), add_special_tokens=add_special_tokens).ids for text in texts]

    (ids,) = words("text_input", True)
    made = {"input_ids": [ids], "input_lengths": [[len(ids)]]}
    for name in ("stop_words", "bad_words"):
        flat = [token for word in words(name, False) for token in word]
        ends = list(itertools.accumulate(map(len, words(name, False))))
        made[f"{name}_list"] = [[flat, ends + [-1] * (len(flat) - len(ends))]]
    bias = np.zeros((1, vocab_size if "embedding_bias_weights" in given else 0), np.float32)
    for word, weight in zip(
        words("embedding_bias_words", True), given.get("embedding_bias_weights", [[]])[0], strict=False
    ):
        bias[0, word] += weight
    return {name: np.array(value, np.int32) for name, value in made.items()} | {"embedding_bias": bias}


def postprocess(given):
    beams = zip(given["output_ids"][0].tolist(), given["sequence_length"][0], strict=True)
    return {"text_output": np.array([served()[0].decode(ids[:length]).encode() for ids, length in beams], object)}


def arrays_of(tensors):
    return {tensor.name(): tensor.as_numpy() for tensor in tensors}


def as_tensors(arrays):
    return [pb.Tensor(name, array) for name, array in arrays.items()]


class TritonPythonModel:
    def initialize(self, args):
        config = json.loads(args["model_config"])
        self.work = {"preprocessing": preprocess, "postprocessing": postprocess}.get(config["name"], self.orchestrate)
        self.inner = config["parameters"].get("tensorrt_llm_model_name", {}).get("string_value")
        self.is_decoupled = pb.using_decoupled_model_transaction_policy(config)

    def execute(self, requests):
        responses = [self.respond(request) for request in requests]
        if not self.is_decoupled:
            return responses
        for request, response in zip(requests, responses, strict=True):
            sender = request.get_response_sender()
            sender.send(response)
            sender.send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
        return None

    def respond(self, request):
        try:
            return pb.InferenceResponse(as_tensors(self.work(arrays_of(request.inputs()))))
        except ValueError as error:
            return pb.InferenceResponse([], pb.TritonError(str(error)))

    def orchestrate(self, given):
        passed = {FOR_THE_INNER_MODEL[name]: array for name, array in given.items() if name in FOR_THE_INNER_MODEL}
        wanted = ["output_ids", "sequence_length", "output_log_probs", "num_output_tokens"]
        call = pb.InferenceRequest(
            model_name=self.inner,
            request_id=uuid.uuid4().hex,
            inputs=as_tensors(preprocess(given) | passed),
            requested_output_names=wanted,
        )
        response = next(iter(call.exec(decoupled=True))) if self.is_decoupled else call.exec()
        if response.has_error():
            raise ValueError(response.error().message())
        outputs = arrays_of(response.output_tensors())
        return postprocess(outputs) | {name: outputs[name] for name in wanted[2:]}
