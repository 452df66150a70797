"""A real Triton server on loopback, whose Python models have the TensorRT-LLM backend's tensors.

Each model is there twice. The decoupled ones have the tensors of 0.20. Those whose names end in `_plain` are not
decoupled and have older ones: other names for two, no count of tokens, and the prompt always in the output. The two
`llmapi` models differ only in being decoupled.
"""

import importlib.util
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from loopback import free_port, start_server
from project import read_jsonl

TESTS = Path(__file__).parent
# A text model's name for each input that it passes on, the inner model's, its type and its dimensions.
PASSED_ON = [
    ("max_tokens", "request_output_len", "INT32", [1]),
    ("stream", "streaming", "BOOL", [1]),
    ("top_k", "runtime_top_k", "INT32", [1]),
    ("top_p", "runtime_top_p", "FP32", [1]),
    ("length_penalty", "len_penalty", "FP32", [1]),
    *(
        (name, name, "FP32", [1])
        for name in ("temperature", "repetition_penalty", "presence_penalty", "frequency_penalty")
    ),
    *((name, name, "INT32", [1]) for name in ("beam_width", "end_id", "pad_id")),
    *(
        (f"return_{name}", f"return_{name}", "BOOL", [1])
        for name in ("log_probs", "context_logits", "generation_logits")
    ),
    ("lora_task_id", "lora_task_id", "UINT64", [1]),
    ("lora_weights", "lora_weights", "FP16", [-1, -1]),
    ("lora_config", "lora_config", "INT32", [-1, 3]),
]
NEWER = [("seed", "seed", "UINT64", [1]), ("min_tokens", "min_tokens", "INT32", [1])]
NEWER += [(name, name, "BOOL", [1]) for name in ("exclude_input_in_output", "return_num_output_tokens")]
OLDER = [("random_seed", "random_seed", "UINT64", [1]), ("min_length", "min_length", "INT32", [1])]
TEXTS = {name: ("STRING", [-1]) for name in ("stop_words", "bad_words", "embedding_bias_words")}
TEXTS |= {"text_input": ("STRING", [1]), "embedding_bias_weights": ("FP32", [-1])}
TOKENIZED = {"input_ids": ("INT32", [-1]), "input_lengths": ("INT32", [1]), "embedding_bias": ("FP32", [-1])}
TOKENIZED |= {"stop_words_list": ("INT32", [2, -1]), "bad_words_list": ("INT32", [2, -1])}
IDS = {"output_ids": ("INT32", [-1, -1]), "sequence_length": ("INT32", [-1])}
LOGITS = {"context_logits": ("FP32", [-1, -1]), "generation_logits": ("FP32", [-1, -1, -1])}
TEXT = {"text_output": ("STRING", [-1])}
SAMPLING = {"INT32": "best_of top_k max_tokens", "FP32": "temperature top_p frequency_penalty presence_penalty"}
SAMPLING |= {"UINT64": "seed", "BOOL": "exclude_input_from_output return_perf_metrics"}
LLMAPI = {f"sampling_param_{name}": (kind, [1]) for kind, names in SAMPLING.items() for name in names.split()}
LLMAPI |= dict.fromkeys(("text_input", "sampling_param_stop"), ("STRING", [-1]))
LLMAPI |= dict.fromkeys(("streaming", "stop", "return_finish_reason", "return_stop_reason"), ("BOOL", [1]))
REASONS = dict.fromkeys(("finish_reason", "stop_reason"), ("STRING", [-1]))
REQUIRED = {"text_input", "max_tokens", "input_ids", "input_lengths", "request_output_len", *IDS}


def write_model(repository, name, inputs, outputs, *lines, source=None, batch=8, **parameters):
    def listed(tensors, may_be_optional):
        return ",".join(
            f'{{name: "{name}" data_type: TYPE_{kind} dims: {dims}'
            + (" optional: true}" if may_be_optional and name not in REQUIRED else "}")
            for name, (kind, dims) in tensors.items()
        )

    (repository / name / "1").mkdir(parents=True)
    if source:
        # The server's own numpy 1 comes first. torch and transformers are ours.
        borrowed = [str(Path(importlib.util.find_spec("torch").origin).parent.parent), str(TESTS)]
        code = (TESTS / "triton_models" / source).read_text()
        (repository / name / "1/model.py").write_text(f"import sys; sys.path += {borrowed}\n{code}")
        lines = (*lines, 'backend: "python"', "instance_group [{kind: KIND_CPU}]")
    config = [f"max_batch_size: {batch}", f"input [{listed(inputs, True)}]", f"output [{listed(outputs, False)}]"]
    config += lines
    config += [f'parameters {{key: "{key}" value {{string_value: "{value}"}}}}' for key, value in parameters.items()]
    (repository / name / "config.pbtxt").write_text("\n".join(config))


def step(model, inputs, outputs):
    maps = [f'input_map {{key: "{key}" value: "{value}"}}' for key, value in inputs.items()]
    maps += [f'output_map {{key: "{name}" value: "{name}"}}' for name in outputs]
    return f'{{model_name: "{model}" model_version: -1 {" ".join(maps)}}}'


def write_repository(repository):
    def same(names):
        return {name: name for name in names}

    write_model(
        repository, "preprocessing", TEXTS, TOKENIZED, source="text.py", add_special_tokens="${add_special_tokens}"
    )
    write_model(repository, "postprocessing", IDS, TEXT, source="text.py")
    for suffix, passed in (("", PASSED_ON + NEWER), ("_plain", PASSED_ON + OLDER)):
        inner = f"tensorrt_llm{suffix}"
        policy = f"model_transaction_policy {{decoupled: {str(not suffix).lower()}}}"
        write_model(repository, f"llmapi{suffix}", LLMAPI, TEXT | REASONS, policy, source="llmapi.py", batch=0)
        logprobs = {"output_log_probs": ("FP32", [-1, -1])}
        count = {"num_output_tokens": ("INT32", [1])}
        inputs = TOKENIZED | {name: (kind, dims) for _, name, kind, dims in passed} | {"stop": ("BOOL", [1])}
        normalises = "${normalize_log_probs}" if suffix else "False"
        write_model(
            repository,
            inner,
            inputs,
            IDS | logprobs | count | LOGITS,
            policy,
            source="inner.py",
            normalize_log_probs=normalises,
        )
        inputs = TEXTS | {name: (kind, dims) for name, _, kind, dims in passed}
        facts = logprobs | ({} if suffix else count)
        write_model(
            repository,
            f"tensorrt_llm_bls{suffix}",
            inputs,
            TEXT | facts,
            policy,
            source="text.py",
            tensorrt_llm_model_name=inner,
        )
        steps = [
            step("preprocessing", same(TEXTS), TOKENIZED),
            step(inner, same(TOKENIZED) | {theirs: ours for ours, theirs, *_ in passed}, IDS | facts),
            step("postprocessing", same(IDS), TEXT),
        ]
        schedule = f"ensemble_scheduling {{step [{','.join(steps)}]}}"
        write_model(repository, f"ensemble{suffix}", inputs, TEXT | facts, 'platform: "ensemble"', schedule)


class Triton:
    def __init__(self, folder, *flags):
        assert os.environ.get("TRITON_PYTHON"), "Set TRITON_PYTHON to an interpreter with nvidia-pytriton, as CI does."
        self.folder, self._flags = folder, flags
        self.port = free_port()
        self.engine = {"name": "triton", "url": f"127.0.0.1:{self.port}"}
        self._regions = f"prefect-evals-test-{self.port}-"
        write_repository(folder / "models")

    def serve(self, model, max_seq_len=2048, lora_slots=8, failing=0.0, delay=0.0, zeros=False):
        """Swap the weights, and empty the adapters' cache. With no `lora_slots`, it passes over an adapter."""
        script = {"max_seq_len": max_seq_len, "lora_slots": lora_slots, "failing": failing, "delay": delay}
        script |= {"folder": str(model), "zeros": zeros, "nonce": os.urandom(4).hex()}
        (self.folder / "script.json").write_text(json.dumps(script))
        (self.folder / "calls.jsonl").write_text("")

    @property
    def calls(self):
        return read_jsonl(self.folder / "calls.jsonl")

    def __enter__(self):
        python = os.environ["TRITON_PYTHON"]
        asking = (
            "import sysconfig as s; print(s.get_path('purelib'), s.get_config_var('LIBDIR'), s.get_python_version())"
        )
        packages, libraries, version = subprocess.check_output([python, "-c", asking], text=True).split()
        root = Path(packages, "pytriton/tritonserver")
        backend = self.folder / "backends/python"
        if not backend.exists():
            shutil.copytree(root / "backends/python", backend)
            shutil.copy(root / f"python_backend_stubs/{version}/triton_python_backend_stub", backend)
        environment = {
            "PATH": f"{Path(python).parent}:{os.defpath}",
            "LD_LIBRARY_PATH": f"{libraries}:{packages}/nvidia_pytriton.libs",
            "OMP_WAIT_POLICY": "PASSIVE",
            "TRITON_STATE": str(self.folder),
            "TRITON_RENAMED": json.dumps({ours: theirs for ours, theirs, *_ in PASSED_ON + NEWER + OLDER}),
        }
        flags = [
            f"--model-repository={self.folder}/models",
            f"--backend-directory={self.folder}/backends",
            *self._flags,
        ]
        flags += ["--grpc-address=127.0.0.1", f"--grpc-port={self.port}", "--allow-http=false", "--allow-metrics=false"]
        flags.append(f"--backend-config=python,shm-region-prefix-name={self._regions}")
        command = [root / "bin/tritonserver", *flags]
        try:
            self._server = start_server(command, self.port, self.folder / "log", seconds=90, env=environment)
        except BaseException:
            self._free_its_memory()
            raise
        return self

    def __exit__(self, *exception):
        self._server.end()
        self._free_its_memory()

    def _free_its_memory(self):
        for region in Path("/dev/shm").glob(f"{self._regions}*"):
            region.unlink()


@pytest.fixture(scope="session")
def triton(tmp_path_factory):
    with Triton(tmp_path_factory.mktemp("triton")) as server:
        yield server
