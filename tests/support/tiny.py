"""Small tokenizers and models, made on the spot."""

import json
import math

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

SPECIALS = ["<s>", "</s>", "<sep>", "<end>"]
BOS, EOS, SEP, END = range(4)
# Tokens that only a model can produce: prompts are always one token a byte.
WORDS = ["12", ".)", " so", "ok-E", "Ds", "yes", "no", "#4", " it", " is", "ls", " .", " ;", " echo", " 'm", "abcde"]
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)


def byte_tokenizer(*, bos=True):
    words = [word.replace(" ", "Ġ") for word in WORDS]
    vocabulary = [*SPECIALS, *sorted(pre_tokenizers.ByteLevel.alphabet()), *words]
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(vocabulary)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIALS)
    if bos:
        tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", BOS)])
    return tokenizer


def sentencepiece_tokenizer():
    """Built as Llama 2's is: it drops a leading space, and spells unknown characters in byte tokens."""
    vocabulary = [*SPECIALS, *(f"<0x{byte:02X}>" for byte in range(256)), "▁", *"abcdefghijklmnopqrstuvwxyz:"]
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(vocabulary)}, [], byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.add_special_tokens(SPECIALS)
    return tokenizer


def ids_of(tokenizer, *pieces):
    """The ids of the pieces, of which each of `WORDS` is one token."""
    ids = []
    for piece in pieces:
        word = tokenizer.token_to_id(piece.replace(" ", "Ġ")) if piece in WORDS else None
        ids += tokenizer.encode(piece, add_special_tokens=False).ids if word is None else [word]
    return ids


def save_tokenizer(folder, *, bos=True, chat_template=CHAT_TEMPLATE):
    folder.mkdir(parents=True, exist_ok=True)
    byte_tokenizer(bos=bos).save(str(folder / "tokenizer.json"))
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": "<s>" if bos else None,
        "eos_token": "</s>",
        "chat_template": chat_template,
        "clean_up_tokenization_spaces": True,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def save_scripted_llama(folder, follows):
    """A real Llama in which the next token depends on the last alone: `follows[last][next]` is its probability."""
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    size = 320
    config = LlamaConfig(
        vocab_size=size,
        hidden_size=size,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=5,
        max_position_embeddings=256,
        tie_word_embeddings=False,
    )
    model = LlamaForCausalLM(config)
    logits = torch.full((size, size), -30.0)
    for last in range(size):
        for following, probability in follows.get(last, {EOS: 1}).items():
            logits[following, last] = 10 + math.log(probability)
    with torch.no_grad():
        model.model.embed_tokens.weight.copy_(torch.eye(size))
        model.model.layers[0].self_attn.o_proj.weight.mul_(1e-6)
        model.model.layers[0].mlp.down_proj.weight.mul_(1e-6)
        # The final norm scales a one-hot vector up by the root of its size.
        model.lm_head.weight.copy_(logits / math.sqrt(size))
    model.save_pretrained(folder)
    settings = {"do_sample": True, "temperature": 5.0, "repetition_penalty": 1.3, "eos_token_id": [EOS, END]}
    (folder / "generation_config.json").write_text(json.dumps(settings))
    return save_tokenizer(folder)


def save_random_gpt2(folder):
    """Learned positions, 64 of them, and weights large enough that a wrong mask or position changes the text."""
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    shape = {"n_positions": 64, "n_embd": 128, "n_layer": 2, "n_head": 2, "initializer_range": 0.3}
    config = GPT2Config(vocab_size=byte_tokenizer().get_vocab_size(), bos_token_id=BOS, eos_token_id=EOS, **shape)
    GPT2LMHeadModel(config).save_pretrained(folder)
    return save_tokenizer(folder)


def save_random_llama(folder, **changes):
    """Its head shares the embeddings' weights, and its layers are wide enough for int4 groups."""
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    shape = {"hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
    tokens = {"vocab_size": byte_tokenizer().get_vocab_size(), "bos_token_id": BOS, "eos_token_id": EOS}
    config = LlamaConfig(tie_word_embeddings=True, **{"initializer_range": 0.3} | shape | tokens | changes)
    LlamaForCausalLM(config).save_pretrained(folder)
    return save_tokenizer(folder)


def save_adapter(model, folder, strength, seed=0, **config):
    """A PEFT adapter in which noise of this deviation stands for training."""
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    torch.manual_seed(seed)
    adapted = get_peft_model(AutoModelForCausalLM.from_pretrained(model, dtype="float32"), LoraConfig(**config))
    with torch.no_grad():
        for name, weight in adapted.named_parameters():
            if weight.requires_grad and "lora_A" not in name:
                weight += strength * torch.randn_like(weight)
    adapted.save_pretrained(folder)
    return folder
