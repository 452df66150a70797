"""The `llmapi` model, with its habits. So that it needs no torch of its own, `tensorrt_llm` computes for it."""

import json
import os
import threading
from pathlib import Path

import numpy as np
import triton_python_backend_utils as pb
from tokenizers import Tokenizer

FINAL = pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL
# As under the default sampler of 1.2, penalties are dropped.
PASSED_ON = {"max_tokens": "request_output_len", "top_k": "runtime_top_k", "top_p": "runtime_top_p"}
PASSED_ON |= {"temperature": "temperature", "seed": "seed"}


def failure(message):
    return pb.InferenceResponse([], pb.TritonError(message))


def call_inner(request_id, **arrays):
    inputs = [pb.Tensor(name, array) for name, array in arrays.items()]
    wanted = {"requested_output_names": ["output_ids"], "request_id": request_id}
    for response in pb.InferenceRequest(model_name="tensorrt_llm", inputs=inputs, **wanted).exec(decoupled=True):
        if response.has_error():
            raise ValueError(response.error().message())
        for tensor in response.output_tensors():
            yield from tensor.as_numpy().ravel().tolist()


def prompt_of(ids):
    return {"input_ids": np.array([ids], np.int32), "input_lengths": np.array([[len(ids)]], np.int32)}


class TritonPythonModel:
    def initialize(self, args):
        self.is_decoupled = pb.using_decoupled_model_transaction_policy(json.loads(args["model_config"]))

    def execute(self, requests):
        for request in requests:
            threading.Thread(target=self.answer, args=(request, request.get_response_sender()), daemon=True).start()

    def answer(self, request, sender):
        given = {tensor.name().removeprefix("sampling_param_"): tensor.as_numpy() for tensor in request.inputs()}
        if pb.get_input_tensor_by_name(request, "stop"):
            stop = {"request_output_len": np.array([[1]], np.int32), "stop": np.array([[True]])}
            list(call_inner(request.request_id(), **prompt_of([0]), **stop))
            return sender.send(failure("Request cancelled by client"), flags=FINAL)
        try:
            self.generate(request.request_id(), given, sender)
        except (TypeError, ValueError) as error:
            sender.send(failure(f"Error generating request: {error}"), flags=FINAL)

    def generate(self, request_id, given, sender):
        folder = json.loads(Path(os.environ["TRITON_STATE"], "script.json").read_text())["folder"]
        tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
        ends = np.ravel(json.loads(Path(folder, "generation_config.json").read_text())["eos_token_id"]).tolist()
        streams = bool(given.get("streaming"))
        if streams and not self.is_decoupled:
            raise ValueError("Streaming is only supported in decoupled mode.")
        for stop in given.get("stop", ()):
            tokenizer.encode(stop)  # Still bytes.
        prompt = tokenizer.encode(given["text_input"][0].decode()).ids
        echo = [] if streams or given.get("exclude_input_from_output") else prompt
        made = []

        def response(reason):
            texts = {"text_output": tokenizer.decode(echo + made)}
            if given.get("return_finish_reason"):
                texts["finish_reason"] = str(reason)
            return pb.InferenceResponse(
                [pb.Tensor(name, np.array([text.encode()], object)) for name, text in texts.items()]
            )

        inputs = {theirs: given[ours][None] for ours, theirs in PASSED_ON.items() if ours in given}
        inputs["stop_words_list"] = np.array([[ends, range(1, len(ends) + 1)]], np.int32)
        for token in call_inner(request_id, **prompt_of(prompt), **inputs, streaming=np.array([[True]])):
            made.append(token)
            if streams:
                sender.send(response(None))
        reason = "length" if len(made) == given["max_tokens"] else "cancelled"
        sender.send(response("stop" if made and made[-1] in ends else reason), flags=FINAL)
