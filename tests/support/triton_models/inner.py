"""`tensorrt_llm`: token ids in and out, computed by tests/support/executor.py. See `Triton.serve` for its script."""

import itertools
import json
import os
import random
import threading
import time
from pathlib import Path

import numpy as np
import triton_python_backend_utils as pb

RENAMED = {"request_output_len": "max_tokens", "runtime_top_k": "top_k", "runtime_top_p": "top_p"}
RENAMED |= {"len_penalty": "length_penalty", "random_seed": "seed", "min_length": "min_tokens"}
FINAL = pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL
STATE = Path(os.environ["TRITON_STATE"])


def words_in(tensor):
    ids, ends = tensor[0].tolist() if tensor is not None else ([], [])
    return [ids[start:end] for start, end in itertools.pairwise([0, *(end for end in ends if end > 0)])]


def tensors(kind=np.float32, **arrays):
    return [pb.Tensor(name, np.array(array, kind)) for name, array in arrays.items()]


class TritonPythonModel:
    def initialize(self, args):
        self.is_decoupled = pb.using_decoupled_model_transaction_policy(json.loads(args["model_config"]))
        self.executor = None
        self.script = {}
        self.loras = {}
        self.stopped = set()
        self.lock = threading.Lock()

    def execute(self, requests):
        script = json.loads((STATE / "script.json").read_text())
        if script["folder"] != self.script.get("folder"):
            from executor import Executor

            self.executor = Executor(script["folder"])
        if script != self.script:
            self.script, self.loras = script, {}
        if not self.is_decoupled:
            return [next(self.responses(request, lambda: False), pb.InferenceResponse([])) for request in requests]
        for request in requests:
            threading.Thread(target=self.send, args=(request, request.get_response_sender()), daemon=True).start()
        return None

    def send(self, request, sender):
        for response in self.responses(request, sender.is_cancelled):
            if response.has_error():
                return sender.send(response, flags=FINAL)
            sender.send(response)
        sender.send(flags=FINAL)

    def responses(self, request, is_cancelled):
        given = {RENAMED.get(tensor.name(), tensor.name()): tensor.as_numpy() for tensor in request.inputs()}
        call = {"id": request.request_id(), "inputs": sorted(given), "tokens": 0}
        try:
            if "stop" in given:
                self.stopped.add(request.request_id())
            else:
                yield from self.generate(given, call, lambda: is_cancelled() or request.request_id() in self.stopped)
        except ValueError as error:
            self.note(call | {"error": str(error)})
            yield pb.InferenceResponse([], pb.TritonError(f"Executor failed process requestId 1: {error}"))

    def note(self, call):
        with (STATE / "calls.jsonl").open("a") as calls:
            print(json.dumps(call), file=calls)

    def generate(self, given, call, is_cancelled):
        from executor import Job

        def flag(name):
            return name in given and bool(given[name].item())

        scalars = {
            name: array.item() for name, array in given.items() if name in Job.__annotations__ and array.size == 1
        }
        job = Job(given["input_ids"][0, : given["input_lengths"].item()].tolist(), **scalars)
        job.stop_words, job.bad_words = words_in(given.get("stop_words_list")), words_in(given.get("bad_words_list"))
        job.embedding_bias = given["embedding_bias"][0] if given.get("embedding_bias", np.empty(0)).size else None
        self.executor.check(job, self.script["max_seq_len"])
        if flag("streaming") and not self.is_decoupled:
            raise ValueError("Streaming is not supported unless the model is decoupled.")
        if "lora_task_id" in given and self.script["lora_slots"]:
            job.lora = self.cached_lora(given)
        breaks_at = random.randrange(2) if random.random() < self.script["failing"] else None
        steps = []
        for step in self.executor.steps(job):
            if len(steps) == breaks_at:
                raise ValueError("CUDA runtime error in cudaStreamSynchronize")
            time.sleep(self.script["delay"])
            if is_cancelled():
                break
            steps.append(step)
            if flag("streaming"):
                yield pb.InferenceResponse(tensors(np.int32, output_ids=[[[step.token]]], sequence_length=[[1]]))
        self.note(call | {"tokens": len(steps), "stopped": call["id"] in self.stopped})
        echo = [] if flag("exclude_input_in_output") else job.ids
        ids = [] if flag("streaming") else echo + [step.token for step in steps]
        # Other beams are longer, so that the best has padding.
        beams = [ids + [-1] * (job.beam_width - 1)] + [[5] * (len(ids) + job.beam_width - 1)] * (job.beam_width - 1)
        lengths = [len(ids), *map(len, beams[1:])]
        outputs = tensors(np.int32, output_ids=[beams], sequence_length=[lengths], num_output_tokens=[[sum(lengths)]])
        gives_logprobs = flag("return_log_probs") and not self.script["zeros"]
        logprobs = [step.logprob if gives_logprobs else 0.0 for step in steps]
        outputs += tensors(output_log_probs=[[logprobs]])
        # With padding, as for a vocabulary that is no multiple of the GPUs.
        padding = ((0, 0), (0, 3))
        if flag("return_generation_logits"):
            outputs += tensors(generation_logits=[[np.pad([step.logits.numpy() for step in steps], padding)]])
        if flag("return_context_logits"):
            outputs += tensors(context_logits=[np.pad(self.executor.context_logits(job).numpy(), padding)])
        yield pb.InferenceResponse(outputs)

    def cached_lora(self, given):
        """New weights under a known id are passed over."""
        import torch
        from executor import MODULES

        task = given["lora_task_id"].item()
        with self.lock:
            if task not in self.loras:
                if "lora_weights" not in given:
                    raise ValueError(f"LoRA task {task} not found in cache. Please send LoRA weights with request")
                lora = {}
                for row, (module, layer, rank) in zip(given["lora_weights"][0], given["lora_config"][0], strict=True):
                    name = f"model.layers.{layer}.{MODULES[module][1]}"
                    outputs, inputs = self.executor.model.get_submodule(name).weight.shape
                    down, up = (
                        torch.tensor(row[: rank * (inputs + outputs)]).float().split([rank * inputs, rank * outputs])
                    )
                    lora[name] = down.view(rank, inputs), up.view(outputs, rank)
                self.loras = dict([*self.loras.items(), (task, lora)][-self.script["lora_slots"] :])
            return self.loras[task]
