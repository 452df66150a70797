"""Tiny random checkpoints with the architectures, file layouts and special tokens of today's model families."""

import json
import re
from dataclasses import dataclass, field

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

VOCABULARY = 320
WINDOW = 16
LONGROPE_SWITCH = 256
# GPU kernels take only some widths of a head.
_SHAPE = {
    **{"vocab_size": VOCABULARY, "hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 2},
    **{"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64, "max_position_embeddings": 1024},
    "initializer_range": 0.1,
}
_LOCAL_THEN_GLOBAL = {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
_TOWER = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 1}
_SPECIAL_TOKEN = re.compile(r"<[^<>\s]+>|\[/?[A-Z_]+\]")
_ADAPTED = re.compile(r"\.(q_proj|k_proj|v_proj|o_proj|qkv_proj|q_b_proj|in_proj|in_proj_qkv|in_proj_z)$")


@dataclass(frozen=True)
class Chat:
    """`turn` and `reply` are Jinja. The special tokens are found in them."""

    bos: str | None
    eos: str
    turn: str
    reply: str
    other_tokens: str = ""

    @property
    def template(self):
        turns = f"{{% for m in messages %}}{self.turn}{{% endfor %}}"
        return f"{self.bos or ''}{turns}{{% if add_generation_prompt %}}{self.reply}{{% endif %}}"

    @property
    def special_tokens(self):
        return list(dict.fromkeys(_SPECIAL_TOKEN.findall(f"{self.eos}{self.template}{self.other_tokens}")))


@dataclass(frozen=True)
class Family:
    title: str
    model_type: str
    chat: Chat
    text: dict = field(default_factory=dict)
    whole: dict | None = None
    """The keys beside `text_config`, for a model that also sees."""
    spare_tensors: tuple = ()
    """Such as a draft head's, which no engine needs."""


_ROLE, _TEXT = "{{ m.role }}", "{{ m.content }}"
_LLAMA = Chat(
    "<|begin_of_text|>",
    "<|eot_id|>",
    f"<|start_header_id|>{_ROLE}<|end_header_id|>\n\n{_TEXT}<|eot_id|>",
    "<|start_header_id|>assistant<|end_header_id|>\n\n",
)
_QWEN_TURN = f"<|im_start|>{_ROLE}\n{_TEXT}<|im_end|>\n"
_QWEN = Chat(None, "<|im_end|>", _QWEN_TURN, "<|im_start|>assistant\n", "<think></think>")
_QWEN_THINKING = Chat(None, "<|im_end|>", _QWEN_TURN, "<|im_start|>assistant\n<think>\n", "</think>")
_GEMMA = Chat("<bos>", "<end_of_turn>", f"<start_of_turn>{_ROLE}\n{_TEXT}<end_of_turn>\n", "<start_of_turn>model\n")
_GEMMA_4 = Chat("<bos>", "<turn|>", f"<|turn>{_ROLE}\n{_TEXT}<turn|>\n", "<|turn>model\n", "<|channel><channel|>")
_MISTRAL = Chat("<s>", "</s>", f"[INST]{_TEXT}[/INST]", "", "[THINK][/THINK][IMG]")
_HARMONY = Chat(None, "<|return|>", f"<|start|>{_ROLE}<|message|>{_TEXT}<|end|>", "<|start|>assistant", "<|channel|>")
_PHI = Chat(None, "<|end|>", f"<|user|>{_TEXT}<|end|>", "<|assistant|>")
_BAR = "\N{FULLWIDTH VERTICAL LINE}"
_DEEPSEEK = Chat(
    f"<{_BAR}begin▁of▁sentence{_BAR}>",
    f"<{_BAR}end▁of▁sentence{_BAR}>",
    f"<{_BAR}User{_BAR}>{_TEXT}",
    f"<{_BAR}Assistant{_BAR}>",
)
_GRANITE = Chat(
    None,
    "<|end_of_text|>",
    f"<|start_of_role|>{_ROLE}<|end_of_role|>{_TEXT}<|end_of_text|>\n",
    "<|start_of_role|>assistant<|end_of_role|>",
)
_LLAMA_ROPE = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 128}
_LONGROPE = {"rope_type": "longrope", "short_factor": [1.0] * 24, "long_factor": [4.0] * 24}
_YARN = {
    "rope_type": "yarn",
    "factor": 4.0,
    "original_max_position_embeddings": 256,
    "beta_fast": 32.0,
    "beta_slow": 1.0,
}
_LAST = VOCABULARY - 1

FAMILIES = {
    "llama3": Family("Llama 3", "llama", _LLAMA, {"rope_parameters": {"rope_type": "llama3"} | _LLAMA_ROPE}),
    "qwen3": Family("Qwen3", "qwen3", _QWEN, {"tie_word_embeddings": True}),
    "qwen3-moe": Family(
        "Qwen3 MoE", "qwen3_moe", _QWEN, {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
    ),
    "qwen3.5": Family(
        "Qwen3.5",
        "qwen3_5",
        _QWEN_THINKING,
        {
            **{"layer_types": ["linear_attention", "full_attention"], "head_dim": 256},
            **{"linear_num_key_heads": 2, "linear_num_value_heads": 4},
            "rope_parameters": {"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25}
            | {"mrope_section": [11, 11, 10], "mrope_interleaved": True},
        },
        {
            "vision_config": {"depth": 1, "hidden_size": 64, "intermediate_size": 64, "num_heads": 1}
            | {"out_hidden_size": 128, "num_position_embeddings": 16},
            **{"image_token_id": _LAST, "video_token_id": _LAST - 1},
            **{"vision_start_token_id": _LAST - 2, "vision_end_token_id": _LAST - 3},
        },
        ("mtp.fc.weight",),
    ),
    # The cap is far tighter than the real one, so that dropping it shows.
    "gemma2": Family(
        "Gemma 2", "gemma2", _GEMMA, _LOCAL_THEN_GLOBAL | {"attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 64}
    ),
    "gemma3": Family(
        "Gemma 3",
        "gemma3",
        _GEMMA,
        _LOCAL_THEN_GLOBAL | {"query_pre_attn_scalar": 64},
        {
            "vision_config": _TOWER | {"image_size": 28, "patch_size": 14},
            **{"mm_tokens_per_image": 4, "image_token_index": _LAST},
        },
    ),
    "gemma4": Family(
        "Gemma 4",
        "gemma4",
        _GEMMA_4,
        {
            **{"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"] * 2},
            **{"num_hidden_layers": 4, "num_kv_shared_layers": 2, "global_head_dim": 128},
            **{"vocab_size_per_layer_input": VOCABULARY, "hidden_size_per_layer_input": 32},
            "final_logit_softcapping": 30.0,
        },
        {
            "vision_config": _TOWER | {"num_key_value_heads": 1, "position_embedding_size": 64},
            **{"image_token_id": _LAST, "video_token_id": _LAST - 1, "audio_token_id": _LAST - 2},
        },
    ),
    "mistral3": Family(
        "Mistral 3",
        "mistral3",
        _MISTRAL,
        {"model_type": "mistral", "sliding_window": None},
        {
            "vision_config": _TOWER | {"model_type": "pixtral", "image_size": 28, "patch_size": 14, "head_dim": 64},
            **{"image_token_index": _LAST, "tie_word_embeddings": False},
        },
    ),
    "gpt-oss": Family(
        "gpt-oss",
        "gpt_oss",
        _HARMONY,
        _LOCAL_THEN_GLOBAL
        | {"num_local_experts": 4, "num_experts_per_tok": 2, "rope_parameters": _YARN | {"truncate": False}},
    ),
    "phi4": Family(
        "Phi-4",
        "phi3",
        _PHI,
        {"original_max_position_embeddings": LONGROPE_SWITCH, "partial_rotary_factor": 0.75}
        | {"rope_parameters": _LONGROPE, "tie_word_embeddings": True},
    ),
    "deepseek-v3": Family(
        "DeepSeek V3",
        "deepseek_v3",
        _DEEPSEEK,
        {
            **{"num_key_value_heads": 2, "q_lora_rank": 128, "first_k_dense_replace": 1, "moe_intermediate_size": 128},
            **{"n_routed_experts": 8, "num_experts_per_tok": 2, "n_group": 2, "topk_group": 1},
            **{"num_nextn_predict_layers": 1, "topk_method": "noaux_tc", "scoring_func": "sigmoid"},
            "rope_parameters": _YARN | {"mscale": 1.0, "mscale_all_dim": 1.0},
        },
        spare_tensors=("model.layers.2.eh_proj.weight",),
    ),
    "granite4": Family(
        "Granite 4 (hybrid)",
        "granitemoehybrid",
        _GRANITE,
        {
            **{"layer_types": ["mamba", "attention"], "position_embedding_type": "nope", "logits_scaling": 0.5},
            **{"mamba_n_heads": 4, "mamba_d_head": 64, "mamba_d_state": 16, "mamba_chunk_size": 64},
            **{"num_local_experts": 4, "shared_intermediate_size": 128, "attention_multiplier": 0.125},
        },
    ),
    "mamba": Family("Mamba (state space)", "mamba", _PHI, {"intermediate_size": 256, "tie_word_embeddings": False}),
}


def save_family(name, folder):
    """In bfloat16 and in several shards, as the real ones are."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

    family = FAMILIES[name]
    tokenizer = save_tokenizer(family.chat, folder)
    bos = tokenizer.token_to_id(family.chat.bos) if family.chat.bos else None
    text = json.loads(json.dumps(_SHAPE | family.text)) | {"bos_token_id": bos, "eos_token_id": 0, "pad_token_id": 0}
    torch.manual_seed(0)
    if family.whole:
        config = AutoConfig.for_model(family.model_type, text_config=text, **json.loads(json.dumps(family.whole)))
        model = AutoModelForImageTextToText.from_config(config)
    else:
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family.model_type, **text))
    model.to(torch.bfloat16)
    # Some releases of transformers restore a published model's names wrongly if it sees.
    tensors = _as_published(model.state_dict(), family.model_type) if family.whole else None
    model.save_pretrained(folder, state_dict=tensors, max_shard_size="250KB", save_original_format=not family.whole)
    _add_spare_tensors(folder, family.spare_tensors)
    return folder


def _as_published(tensors, model_type):
    if tensors["lm_head.weight"].data_ptr() == tensors["model.language_model.embed_tokens.weight"].data_ptr():
        del tensors["lm_head.weight"]
    if model_type not in ("gemma3", "mistral3"):
        return tensors
    moved = {"model.language_model.": "language_model.model.", "lm_head.": "language_model.lm_head.", "model.": ""}
    start = re.compile("^(" + "|".join(map(re.escape, moved)) + ")")
    return {start.sub(lambda found: moved[found[1]], name): tensor for name, tensor in tensors.items()}


def save_tokenizer(chat, folder):
    """One token a byte. The end token comes first."""
    vocabulary = [*chat.special_tokens, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    vocabulary += [f"word{number}" for number in range(len(vocabulary), VOCABULARY)]
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(vocabulary)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(chat.special_tokens)
    if chat.bos:
        first = [(chat.bos, tokenizer.token_to_id(chat.bos))]
        tokenizer.post_processor = processors.TemplateProcessing(single=[chat.bos, "$A"], special_tokens=first)
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": chat.bos, "eos_token": chat.eos}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    (folder / "chat_template.jinja").write_text(chat.template, encoding="utf-8")
    return tokenizer


def _add_spare_tensors(folder, names):
    import torch
    from safetensors.torch import save_file

    if names:
        shard, index = "model-spare.safetensors", folder / "model.safetensors.index.json"
        save_file({name: torch.ones(8, 8, dtype=torch.bfloat16) for name in names}, folder / shard, {"format": "pt"})
        listed = json.loads(index.read_text())
        listed["weight_map"] |= dict.fromkeys(names, shard)
        index.write_text(json.dumps(listed))


class Reference:
    """What transformers itself computes on a CPU, with no cache and no batch, and with an adapter merged by hand."""

    def __init__(self, name, folder, dtype="float32"):
        from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

        kind = AutoModelForImageTextToText if FAMILIES[name].whole else AutoModelForCausalLM
        self.model = kind.from_pretrained(folder, dtype=dtype, attn_implementation="eager").requires_grad_(False)

    def random_adapter(self):
        """By layer, as PEFT would name it on this model, the matrices A and B of rank 8."""
        import torch

        random = torch.Generator().manual_seed(0)
        layers = {name: layer for name, layer in self.model.named_modules() if _ADAPTED.search(name)}
        return {
            name: [
                0.15 * torch.randn(shape, generator=random)
                for shape in ((8, layer.in_features), (layer.out_features, 8))
            ]
            for name, layer in layers.items()
            if "vision" not in name
        }

    def merge(self, adapter):
        for name, (down, up) in adapter.items():
            self.model.get_submodule(name).weight += (up @ down).to(self.model.dtype)
        return self

    def logprobs(self, ids, count):
        """The distributions from which the last `count` tokens were predicted."""
        import torch

        return (
            self.model(input_ids=torch.tensor([ids[:-1]]), use_cache=False).logits[0, -count:].float().log_softmax(-1)
        )

    def loglikelihood(self, ids, count):
        return float(self.logprobs(ids, count)[range(count), ids[-count:]].sum())

    def shortfall(self, prompt, generated):
        """How far the worst of the generated tokens lies below the likeliest, which is near zero if it was greedy."""
        logprobs = self.logprobs(prompt + generated, len(generated))
        return float((logprobs.max(-1).values - logprobs[range(len(generated)), generated]).max())


def save_lora(adapter, folder):
    from safetensors.torch import save_file

    folder.mkdir(parents=True)
    tensors = {
        f"base_model.model.{name}.lora_{matrix}.weight": tensor
        for name, pair in adapter.items()
        for matrix, tensor in zip("AB", pair, strict=True)
    }
    save_file(tensors, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": 8, "lora_alpha": 8, "target_modules": list(adapter)}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return folder
