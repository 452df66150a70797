"""Stop strings and decoding, on token ids."""

import random

import pytest
from tiny import EOS, byte_tokenizer, ids_of, sentencepiece_tokenizer

from prefect_evals.engines.worker.detokenizer import Detokenizer
from prefect_evals.engines.worker.protocol import Request
from prefect_evals.engines.worker.stopping import Watcher


class Speaker:
    def __init__(self, tokenizer, folder):
        self.tokenizer = tokenizer
        tokenizer.save(str(folder / "tokenizer.json"))
        self.detokenizer = Detokenizer(str(folder / "tokenizer.json"))

    def say(self, pieces, stop=(), prompt="go", max_tokens=999, keep=False):
        request = Request(
            "key", ids_of(self.tokenizer, prompt), max_tokens, [EOS], list(stop), keep_special_tokens=keep
        )
        return Watcher(request, self.detokenizer).feed([*ids_of(self.tokenizer, *pieces), EOS])


@pytest.fixture
def speaker(tmp_path):
    return Speaker(byte_tokenizer(), tmp_path)


@pytest.fixture(params=[byte_tokenizer, sentencepiece_tokenizer])
def any_speaker(request, tmp_path):
    return Speaker(request.param(), tmp_path)


@pytest.mark.parametrize(
    ("pieces", "stops", "text", "stop", "tokens"),
    [
        pytest.param(["12", ".)", " so"], ["."], "12", ".", 2, id="S1-inside-a-token"),
        pytest.param(["ok-E", "N", "Ds", " so"], ["END"], "ok-", "END", 3, id="S2-across-tokens"),
        pytest.param(["abcde"], ["bcde", "cd"], "ab", "cd", 1, id="S3-first-to-finish"),
        pytest.param(["abcde"], ["cd", "bcde"], "ab", "cd", 1, id="S3-other-order"),
        pytest.param(list("abcde"), ["bcde", "cd"], "ab", "cd", 4, id="S3-other-tokens"),
        pytest.param(["abcde"], ["cd", "bcd"], "a", "bcd", 1, id="S3-tie"),
        pytest.param(["yes", "<sep>", "no"], ["<sep>"], "yes", "<sep>", 2, id="S6-special-token"),
        pytest.param(["yes", "<sep>", "no"], ["sep"], "yes", "sep", 2, id="inside-a-special-token"),
        pytest.param(["<sep>", "yes", "."], ["."], "yes", ".", 3, id="after-a-special-token"),
        pytest.param(["\n", "a"], ["\n"], "", "\n", 1, id="at-once"),
    ],
)
def test_the_text_ends_before_the_winning_stop(speaker, pieces, stops, text, stop, tokens):
    completion = speaker.say(pieces, stops)
    assert completion.text == text
    assert completion.finish_reason == "stop"
    assert completion.stop == stop
    assert len(completion.token_ids) == tokens


def test_s4_the_prompt_never_matches(speaker):
    completion = speaker.say(["#4", " it", " is"], ["##"], prompt="## Sum #")
    assert completion.text == "#4 it is"
    assert completion.finish_reason == "eos"
    assert completion.stop is None


def test_a_stop_on_the_last_allowed_token_is_a_stop(speaker):
    assert speaker.say(["a.b"], ["."], max_tokens=2).finish_reason == "stop"
    too_late = speaker.say(["a.b"], ["b"], max_tokens=2)
    assert too_late.text == "a."
    assert too_late.finish_reason == "length"


def test_special_tokens_are_removed_by_position_or_kept(speaker):
    pieces = ["yes", "<sep>", "<se", "p>"]
    assert speaker.say(pieces).text == "yes<sep>"
    assert speaker.say(pieces, keep=True).text == "yes<sep><sep>"


def test_u1_a_character_spread_over_tokens(any_speaker):
    assert any_speaker.say(["a🦉b"]).text == "a🦉b"
    completion = any_speaker.say(["a🦊🦉b"], ["🦉"], prompt="🦉🦉")
    assert completion.text == "a🦊"
    assert completion.stop == "🦉"
    assert len(completion.token_ids) == 9


def test_u2_leading_spaces_remain(any_speaker):
    assert any_speaker.say(["    pass"], prompt="if ok:\n").text == "    pass"


def test_u3_spaces_are_not_cleaned_up(speaker):
    assert speaker.say(["ls", " .", " ;", " echo", " 'm", "'"]).text == "ls . ; echo 'm'"


def test_watching_agrees_with_reading_the_text_a_character_at_a_time(any_speaker):
    draws = random.Random(0)

    def text(longest):
        return "".join(draws.choices("ab \né語🦉", k=draws.randint(1, longest)))

    for _ in range(500):
        said, stops = text(20), [text(3) for _ in range(2)]
        ends = [end for end in range(len(said) + 1) if said[:end].endswith(tuple(stops))]
        heard = said[: ends[0]] if ends else said
        winner = max((stop for stop in stops if ends and heard.endswith(stop)), key=len, default=None)
        completion = any_speaker.say([said], stops, prompt="x" + text(6))
        assert completion.text == heard.removesuffix(winner or "")
        assert completion.stop == winner
        assert len(completion.token_ids) == len(heard.encode()) + (0 if ends else 1)
