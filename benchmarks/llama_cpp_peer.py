"""The model as a GGUF file in float32, and `llama-server` on it."""

import contextlib
import json
import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import httpx
from huggingface_hub import hf_hub_download
from workloads import MODEL

TOKENS_A_SLOT = 320


def save_gguf(file: Path) -> None:
    import gguf
    from safetensors.torch import load_file

    config, spelling = (
        json.loads(Path(hf_hub_download(MODEL, name)).read_text()) for name in ("config.json", "tokenizer.json")
    )
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    tokens = sorted(spelling["model"]["vocab"], key=spelling["model"]["vocab"].get)
    special = {token["content"] for token in spelling["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(
        [merge if isinstance(merge, str) else " ".join(merge) for merge in spelling["model"]["merges"]]
    )
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(hf_hub_download(MODEL, "model.safetensors")).items():
        if count := heads.get(name.split(".")[-2]):
            # llama.cpp rotates neighbours in a head, and transformers its two halves.
            tensor = tensor.unflatten(0, (count, 2, -1)).transpose(1, 2).flatten(0, 2)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), tensor.float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextlib.contextmanager
def serving(program: str, file: Path, slots: int, flags: Sequence[str]) -> Iterator[Callable[[list[int], int], str]]:
    """Yield a function from a prompt's ids and the most new tokens to the greedy text."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [
        program,
        "--model",
        file,
        "--offline",
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--threads",
        os.cpu_count(),
    ]
    command += ["--parallel", slots, "--ctx-size", slots * TOKENS_A_SLOT, "--threads-http", slots + 2, *flags]
    with (
        subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=None, trust_env=False) as client,
    ):

        def is_up() -> bool:
            try:
                return client.get("/health").is_success
            except httpx.TransportError:
                return False

        def complete(prompt: list[int], tokens: int) -> str:
            body = {"prompt": prompt, "n_predict": tokens, "temperature": 0, "samplers": ["top_k"], "top_k": 1}
            return client.post("/completion", json=body).raise_for_status().json()["content"]

        try:
            while server.poll() is None and not is_up():
                time.sleep(0.05)
            yield complete
        finally:
            server.kill()
