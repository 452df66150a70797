"""Tiny random models that see, with their families' real processors, and pictures to show them."""

import json
from dataclasses import dataclass

import numpy as np
from families import VOCABULARY, Chat, save_tokenizer
from PIL import Image

SMOL_VLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
_TEXT = {
    **{"vocab_size": VOCABULARY, "hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 2},
    **{"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64, "max_position_embeddings": 1024},
    **{"initializer_range": 0.1, "bos_token_id": None, "eos_token_id": 0, "pad_token_id": 0},
}
_TOWER = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 1}
_SQUARE = _TOWER | {"image_size": 32, "patch_size": 8}
_QWEN_TOWER = {"depth": 2, "hidden_size": 64, "intermediate_size": 64, "num_heads": 1, "out_hidden_size": 128}
_QWEN_3_TOWER = _QWEN_TOWER | {"patch_size": 14, "num_position_embeddings": 16}
_QWEN_TOKENS = {
    **{"image_token": "<|image_pad|>", "video_token": "<|video_pad|>"},
    **{"vision_start_token": "<|vision_start|>", "vision_end_token": "<|vision_end|>"},
}
_QWEN_PLACEHOLDER = "<|vision_start|><|image_pad|><|vision_end|>"
_QWEN_SIZES = {"size": {"shortest_edge": 56 * 56, "longest_edge": 112 * 112}}
_GEMMA_TOKENS = {"image_token": "<image_soft_token>", "boi_token": "<start_of_image>", "eoi_token": "<end_of_image>"}
_SLIDING = {"sliding_window": 16, "layer_types": ["sliding_attention", "full_attention"]}


def _rope(sections, **more):
    return {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": sections} | more}


@dataclass(frozen=True)
class SeeingFamily:
    placeholder: str
    tokens: dict
    """By the names under which its processor looks for them."""
    text: dict
    whole: dict
    processor: dict
    images: dict
    """The settings of its image processor, and its class."""


SEEING_FAMILIES = {
    "idefics3": SeeingFamily(
        "<image>",
        {"image_token": "<image>", "fake": "<fake_token_around_image>", "whole": "<global-img>"}
        | {f"tile{row}{column}": f"<row_{row}_col_{column}>" for row in (1, 2) for column in (1, 2)}
        | {"end_of_utterance_token": "<end_of_utterance>"},
        {"model_type": "llama"},
        {"vision_config": _SQUARE, "scale_factor": 2, "pad_token_id": 0},
        {"processor_class": "Idefics3Processor", "image_seq_len": 4},
        {"image_processor_type": "Idefics3ImageProcessor", "size": {"longest_edge": 64}}
        | {"max_image_size": {"longest_edge": 32}},
    ),
    "gemma3": SeeingFamily(
        "<start_of_image>",
        _GEMMA_TOKENS,
        _SLIDING | {"query_pre_attn_scalar": 64},
        {"vision_config": _SQUARE, "mm_tokens_per_image": 4},
        {"processor_class": "Gemma3Processor", "image_seq_length": 4},
        {"image_processor_type": "Gemma3ImageProcessor", "size": {"height": 32, "width": 32}},
    ),
    "llava": SeeingFamily(
        "<image>",
        {"image_token": "<image>"},
        {"model_type": "llama"},
        {"vision_config": _SQUARE | {"model_type": "clip_vision_model", "num_hidden_layers": 2}},
        {"processor_class": "LlavaProcessor", "patch_size": 8, "num_additional_image_tokens": 1}
        | {"vision_feature_select_strategy": "default"},
        {"image_processor_type": "CLIPImageProcessor", "size": {"shortest_edge": 32}}
        | {"crop_size": {"height": 32, "width": 32}},
    ),
    "mistral3": SeeingFamily(
        "[IMG]",
        {"image_token": "[IMG]", "image_break_token": "[IMG_BREAK]", "image_end_token": "[IMG_END]"},
        {"model_type": "mistral", "sliding_window": None},
        {"vision_config": _SQUARE | {"model_type": "pixtral", "image_size": 64, "head_dim": 64}},
        {"processor_class": "PixtralProcessor", "patch_size": 8, "spatial_merge_size": 2},
        {"image_processor_type": "PixtralImageProcessor", "size": {"longest_edge": 64}, "patch_size": 8},
    ),
    "qwen2_5_vl": SeeingFamily(
        _QWEN_PLACEHOLDER,
        _QWEN_TOKENS,
        _rope([8, 12, 12]),
        {"vision_config": _QWEN_TOWER | {"fullatt_block_indexes": [1]}},
        {"processor_class": "Qwen2_5_VLProcessor"},
        {"image_processor_type": "Qwen2VLImageProcessor"} | _QWEN_SIZES,
    ),
    "qwen3_vl": SeeingFamily(
        _QWEN_PLACEHOLDER,
        _QWEN_TOKENS,
        _rope([12, 10, 10], mrope_interleaved=True),
        {"vision_config": _QWEN_3_TOWER | {"deepstack_visual_indexes": [0, 1]}},
        {"processor_class": "Qwen3VLProcessor"},
        {"image_processor_type": "Qwen2VLImageProcessor"} | _QWEN_SIZES,
    ),
    "qwen3_5": SeeingFamily(
        _QWEN_PLACEHOLDER,
        _QWEN_TOKENS,
        {"layer_types": ["linear_attention", "full_attention"], "linear_num_key_heads": 2, "linear_num_value_heads": 4}
        | _rope([4, 2, 2], mrope_interleaved=True, partial_rotary_factor=0.25),
        {"vision_config": _QWEN_3_TOWER},
        {"processor_class": "Qwen3VLProcessor"},
        {"image_processor_type": "Qwen2VLImageProcessor"} | _QWEN_SIZES,
    ),
    "gemma4": SeeingFamily(
        "<|image|>",
        {"image_token": "<|image|>", "boi_token": "<|image>", "eoi_token": "<image|>", "video_token": "<|video|>"}
        | {"audio_token": "<|audio|>", "boa_token": "<|audio>", "eoa_token": "<audio|>"},
        {"sliding_window": 16, "layer_types": ["sliding_attention", "full_attention"] * 2, "num_hidden_layers": 4}
        | {"num_kv_shared_layers": 2, "global_head_dim": 128}
        | {"vocab_size_per_layer_input": VOCABULARY, "hidden_size_per_layer_input": 32},
        {"vision_config": _TOWER | {"num_key_value_heads": 1, "position_embedding_size": 64}},
        {
            "processor_class": "Gemma4Processor",
            "feature_extractor": {"feature_extractor_type": "Gemma4AudioFeatureExtractor"},
        },
        {"image_processor_type": "Gemma4ImageProcessor", "max_soft_tokens": 70},
    ),
}


def save_processor(name, folder):
    """With a byte tokenizer, and a chat template that takes parts. Return the ids of its special tokens."""
    family = SEEING_FAMILIES[name]
    part = f"{{% if part.type == 'image' %}}{family.placeholder}{{% else %}}{{{{ part.text }}}}{{% endif %}}"
    parts = f"{{% for part in m.content %}}{part}{{% endfor %}}"
    content = f"{{% if m.content is string %}}{{{{ m.content }}}}{{% else %}}{parts}{{% endif %}}"
    chat = Chat(
        None,
        "<|end|>",
        f"<|turn|>{{{{ m.role }}}}\n{content}<|end|>",
        "<|turn|>assistant:",
        "".join(family.tokens.values()),
    )
    tokenizer = save_tokenizer(chat, folder)
    named = {key: token for key, token in family.tokens.items() if key.endswith("_token")}
    config = json.loads((folder / "tokenizer_config.json").read_text())
    (folder / "tokenizer_config.json").write_text(
        json.dumps(config | {"pad_token": chat.eos, "extra_special_tokens": named})
    )
    (folder / "processor_config.json").write_text(json.dumps(family.processor))
    (folder / "preprocessor_config.json").write_text(json.dumps(family.images))
    return {f"{key}_id": tokenizer.token_to_id(token) for key, token in named.items()}


def save_seeing_model(name, folder):
    import torch
    from transformers import AutoConfig, AutoModelForImageTextToText

    family, ids = SEEING_FAMILIES[name], save_processor(name, folder)
    config = AutoConfig.for_model(name, **json.loads(json.dumps(family.whole | {"text_config": _TEXT | family.text})))
    for key, token_id in ids.items():
        if hasattr(config, key):
            setattr(config, key, token_id)
    torch.manual_seed(0)
    model = AutoModelForImageTextToText.from_config(config)
    # As they are made, some towers give nearly the same features for every image.
    for part, tensor in model.named_parameters():
        if tensor.ndim > 1 and any(word in part for word in ("vision", "visual", "projector", "connector")):
            torch.nn.init.normal_(tensor, std=0.1)
    model.save_pretrained(folder, save_original_format=False)
    return folder


def picture(seed, size=(60, 40)):
    """Blocks of random colours."""
    blocks = np.random.default_rng(seed).integers(0, 256, (4, 6, 3), np.uint8)
    return Image.fromarray(blocks).resize(size, Image.Resampling.NEAREST)


def asking(text, *images):
    return {
        "role": "user",
        "content": [*({"type": "image", "image": image} for image in images), {"type": "text", "text": text}],
    }


class SeeingReference:
    """What plain transformers computes, with the model's own processor and chat template."""

    def __init__(self, folder, adapter=None):
        from transformers import AutoModelForImageTextToText, AutoProcessor

        self.processor = AutoProcessor.from_pretrained(folder)
        self.model = AutoModelForImageTextToText.from_pretrained(folder, dtype="float32").requires_grad_(False)
        if adapter:
            from peft import PeftModel

            self.model = PeftModel.from_pretrained(self.model, adapter).merge_and_unload()

    def inputs(self, messages, ending=""):
        parts = (part for message in messages if isinstance(message["content"], list) for part in message["content"])
        images = [part["image"] for part in parts if part["type"] == "image"]
        text = self.processor.apply_chat_template(messages, add_generation_prompt=True) + ending
        return self.processor(
            text=[text], images=[images] if images else None, add_special_tokens=False, return_tensors="pt"
        )

    def generate(self, messages, count):
        """The greedy tokens, their log-probabilities, and the prompt's length."""
        inputs = self.inputs(messages)
        output = self.model.generate(
            **inputs, do_sample=False, max_new_tokens=count, output_logits=True, return_dict_in_generate=True
        )
        length = inputs["input_ids"].shape[1]
        return (
            output.sequences[0, length:].tolist(),
            [float(step.log_softmax(-1).max()) for step in output.logits],
            length,
        )

    def loglikelihood(self, messages, continuation):
        inputs = self.inputs(messages, continuation)
        count = len(continuation.encode())
        logprobs = self.model(**inputs).logits[0, -count - 1 : -1].log_softmax(-1)
        return float(logprobs[range(count), inputs["input_ids"][0, -count:]].sum())
