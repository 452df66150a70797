"""The conformance cases for stops, decoding and settings, on a real Llama whose next token is scripted."""

import itertools

import tiny

TOKENIZER = tiny.byte_tokenizer()
LONG = "ABCEFGHIJKLMOPQRSTUVWXYZ0356789+-*/=@^_"
# The last character of a prompt, and the tokens that then follow.
SCRIPTS = {
    "1": ["12", ".)", " so"],
    "2": ["ok-E", "N", "Ds"],
    "#": ["#4", " it", " is"],
    "!": ["yes", "<sep>", "no"],
    "o": ["🦉"],
    "$": ["ls", " .", " ;", " echo", " 'm", "'"],
    "%": ["v", "<end>", "w"],
    "&": [LONG, "."],
}
PROBABILITIES = {
    "?": {"a": 0.5, "b": 0.3, "c": 0.15, "d": 0.05},
    "p": {"p": 0.6, "q": 0.4},
    "n": {"</s>": 0.6, "n": 0.4},
    "r": {"s": 1},
    "s": {"t": 0.6, "u": 0.4},
    "e": {"f": 0.6, "g": 0.4},
    "f": {"h": 0.55, "i": 0.45},
    "g": {"j": 1},
}
SCHEMA = {"type": "object", "properties": {"k": {"enum": ["zz"]}}, "required": ["k"], "additionalProperties": False}
DRAWS = ["?"] * 400
# For settings that leave one token. Applied in the wrong order, they would draw another in over a quarter of cases.
FEW_DRAWS = ["?"] * 60
CASES = {
    "stop": (["1", "&"], {"stop": "."}),
    "across": (["2"], {"stop": "END"}),
    "prompt": (["## Sum #"], {"stop": "##"}),
    "special": (["!"], {"stop": "<sep>"}),
    "kept": (["!"], {"keep_special_tokens": True}),
    "owl": (["o"], {"stop": "🦉"}),
    "plain": (["o", "$", "!", "%"], {}),
    "greedy": (["p", "?"], {"max_tokens": 5}),
    "penalty": (["p"], {"max_tokens": 5, "repetition_penalty": 1.3}),
    "sampled": (DRAWS, {"temperature": 1}),
    "cool": (DRAWS, {"temperature": 0.5}),
    "top_k": (DRAWS, {"temperature": 1, "top_k": 2}),
    "top_p": (DRAWS, {"temperature": 1, "top_p": 0.9}),
    "top_k_then_top_p": (FEW_DRAWS, {"temperature": 1, "top_k": 2, "top_p": 0.6}),
    "cool_then_top_p": (FEW_DRAWS, {"temperature": 0.5, "top_p": 0.6}),
    "min_p": (DRAWS, {"temperature": 1, "min_p": 0.5}),
    "cool_then_min_p": (DRAWS, {"temperature": 0.5, "min_p": 0.2}),
    "min_p_then_top_p": (FEW_DRAWS, {"temperature": 1, "min_p": 0.5, "top_p": 0.6}),
    "repeats": (["?"], {"temperature": 1, "repeats": len(DRAWS)}),
    "min_tokens": (["n"], {"min_tokens": 3}),
    "ignore_eos": (["?"], {"ignore_eos": True, "max_tokens": 4}),
    "stop_token_ids": (["$"], {"stop_token_ids": tiny.ids_of(TOKENIZER, " ;")}),
    "bad_words": (["?", "r", "s"], {"bad_words": ["a", "st"]}),
    "logit_bias": (["?"], {"logit_bias": {TOKENIZER.token_to_id("c"): 2}}),
    "presence": (["p"], {"max_tokens": 5, "presence_penalty": 1}),
    "slight_presence": (["p"], {"max_tokens": 5, "presence_penalty": 0.15}),
    "frequency": (["p"], {"max_tokens": 5, "frequency_penalty": 0.15}),
    "no_beams": (["e"], {}),
    "beams": (["e", "$", "%"], {"beams": 2, "stop": ";"}),
    "beams_to_the_limit": (["&"], {"beams": 2, "max_tokens": 3}),
    "schema": (["?"], {"json_schema": SCHEMA, "max_tokens": 64}),
    "logprobs": (["?", "e"], {"logprobs": True}),
    "cool_logprobs": (DRAWS[:20], {"logprobs": True, "temperature": 0.5, "top_k": 2}),
    "penalised_logprobs": (["p"], {"logprobs": True, "repetition_penalty": 1.3}),
    "held_logprobs": (["n"], {"logprobs": True, "min_tokens": 1}),
}
# As the docs say, TensorRT-LLM's bad words reach into the prompt, and behind Triton so do two of its penalties.
WITH_THE_PROMPT = {"bad_words": [("b", "eos", 2), ("su", "eos", 3), ("u", "eos", 2)]}
ON_TRITON = {"presence": [("q", "eos", 2)], "frequency": [("ppq", "eos", 4)]}
# For each prompt of a case: the output, the reason that it ended, and its number of tokens.
TEXTS = {
    "stop": [("12", "stop", 2), (LONG, "stop", 40)],
    "across": [("ok-", "stop", 3)],
    "prompt": [("#4 it is", "eos", 4)],
    "special": [("yes", "stop", 2)],
    "kept": [("yes<sep>no", "eos", 4)],
    "owl": [("", "stop", 4)],
    "plain": [("🦉", "eos", 5), ("ls . ; echo 'm'", "eos", 7), ("yesno", "eos", 4), ("v", "eos", 2)],
    "greedy": [("ppppp", "length", 5), ("a", "eos", 2)],
    "penalty": [("q", "eos", 2)],
    "min_tokens": [("nnn", "eos", 4)],
    "ignore_eos": [("a", "length", 4)],
    "stop_token_ids": [("ls .", "stop", 3)],
    "bad_words": [("b", "eos", 2), ("su", "eos", 3), ("t", "eos", 2)],
    "logit_bias": [("c", "eos", 2)],
    "presence": [("pq", "eos", 3)],
    "slight_presence": [("ppppp", "length", 5)],
    "frequency": [("pppq", "eos", 5)],
    "no_beams": [("fh", "eos", 3)],
    "beams": [("gj", "eos", 3), ("ls . ", "stop", 3), ("v", "eos", 2)],
    "beams_to_the_limit": [("ABC", "length", 3)],
}
# For a case that samples, the weights with which the outputs are drawn.
WEIGHTS = {
    "sampled": {"a": 50, "b": 30, "c": 15, "d": 5},
    "cool": {"a": 50**2, "b": 30**2, "c": 15**2, "d": 5**2},
    "top_k": {"a": 50, "b": 30},
    "top_p": {"a": 50, "b": 30, "c": 15},
    "top_k_then_top_p": {"a": 1},
    "cool_then_top_p": {"a": 1},
    "min_p": {"a": 50, "b": 30},
    "cool_then_min_p": {"a": 50**2, "b": 30**2},
    "min_p_then_top_p": {"a": 1},
    "repeats": {"a": 50, "b": 30, "c": 15, "d": 5},
}
WITH_LOGPROBS = ["logprobs", "cool_logprobs", "penalised_logprobs", "held_logprobs"]


def save_scripted_model(folder):
    follows = {}
    for cue, pieces in SCRIPTS.items():
        for last, following in itertools.pairwise(tiny.ids_of(TOKENIZER, cue, *pieces)):
            assert follows.setdefault(last, {following: 1}) == {following: 1}
    for cue, table in PROBABILITIES.items():
        follows[TOKENIZER.token_to_id(cue)] = {TOKENIZER.token_to_id(token): share for token, share in table.items()}
    return tiny.save_scripted_llama(folder, follows)


def probabilities_of(prompt, token_ids):
    tokens = [prompt, *map(TOKENIZER.id_to_token, token_ids)]
    return [PROBABILITIES.get(last, {"</s>": 1})[token] for last, token in itertools.pairwise(tokens)]
