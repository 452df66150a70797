"""A real `llama-server` on loopback, and GGUF files of the tiny models for it."""

import json

import httpx
import pytest
from loopback import ModelServer, start_server
from project import wait_for
from safetensors.numpy import load_file
from tiny import BOS, END, EOS, SPECIALS

THINK_TOKENS = ["<think>", "</think>"]
"""They follow the tokenizer's own."""


def save_gguf(folder, file):
    """Of a scripted Llama. Its attention has no effect, so the heads are not put in llama.cpp's order."""
    import gguf

    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

    vocabulary = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    tokens += THINK_TOKENS
    tokens += [f"unused{index}" for index in range(len(tokens), config["vocab_size"])]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in SPECIALS else gguf.TokenType.NORMAL for token in tokens])
    # It insists on a merge, and no prompt has this one.
    writer.add_token_merges(["~ ~"])
    writer.add_bos_token_id(BOS)
    writer.add_eos_token_id(EOS)
    writer.add_eot_token_id(END)
    writer.add_add_bos_token(True)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(folder / "model.safetensors").items():
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class Llama(ModelServer):
    def start(self, model, flags):
        file = self.folder / "model.gguf"
        save_gguf(model, file)
        command = ["llama-server", "--model", file, "--alias", "served", "--threads", "1", "--offline"]
        command += ["--host", "127.0.0.1", "--port", str(self.port)]
        # It takes a flag's value only as the next argument.
        command += [part for flag in flags for part in flag.split("=", 1)]
        server = start_server(command, self.port, self.folder / "log")
        wait_for(lambda: httpx.get(f"{self.engine['url']}/health", trust_env=False).is_success)
        return server


@pytest.fixture(scope="session")
def llama_server(tmp_path_factory):
    server = Llama(tmp_path_factory.mktemp("llama"))
    yield server
    server.stop()
