"""Seeded properties of the stop matcher, decoding, keys and parsers, each against a simpler account of the same."""

import csv
import dataclasses
import hashlib
import io
import json
import re
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from types import SimpleNamespace

import openpyxl
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from tiny import EOS, SEP, byte_tokenizer, sentencepiece_tokenizer

from prefect_evals import InputError
from prefect_evals.cli.flags import ModelFlags, SettingFlags
from prefect_evals.cli.init.comments import Commented, as_read
from prefect_evals.dataset.files import File
from prefect_evals.dataset.readers import READERS
from prefect_evals.dataset.sources import read_records
from prefect_evals.dataset.writers import write_records
from prefect_evals.engines.worker.detokenizer import Detokenizer
from prefect_evals.engines.worker.protocol import Request
from prefect_evals.engines.worker.stop_strings import first_stop, safe_to_delegate
from prefect_evals.engines.worker.stopping import Watcher
from prefect_evals.errors import RowError
from prefect_evals.planning.request_keys import make_request, scoring_request
from prefect_evals.results.compare.sides import split_reference
from prefect_evals.scoring.letters import find_choice
from prefect_evals.scoring.numbers import find_number
from prefect_evals.scoring.reasoning import Reasoning
from prefect_evals.store.store import slug
from prefect_evals.tools.calls.parsers import NATIVE, ToolCall, read_step
from prefect_evals.utils import json_text
from prefect_evals.utils.generation_config import Generation
from prefect_evals.utils.templates import Template, literal, reading

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=[*HealthCheck])
thorough = settings(seeded, max_examples=200)


def made_of(*pieces, least=0, most=8):
    return st.lists(st.sampled_from(pieces), min_size=least, max_size=most).map("".join)


TEXT = st.text("ab \t\r\n,;\"'\\{}[]%#=-é日🦉\u2028", max_size=6)
ODD_TEXT = made_of("a", "\ud83d ", "\0", "\x7f", "{{", "'", '"', "\\", "\r\n", "é", "🦉", most=4)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT | ODD_TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=5,
)
OBJECTS = st.dictionaries(TEXT, JSON, max_size=2)
STOPS = st.lists(st.text("abc", min_size=1, max_size=4), max_size=4)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


def stop_by_typing(text, stops):
    """Type the text, and halt at the first character that ends a stop."""
    for end in range(len(text) + 1):
        if ended := [stop for stop in stops if text[:end].endswith(stop)]:
            stop = max(ended, key=len)
            return end - len(stop), stop
    return None


@thorough
@given(st.text("abc", max_size=12), STOPS)
def test_the_first_stop_to_finish_wins(text, stops):
    assert first_stop(text, stops) == stop_by_typing(text, stops)


@seeded
@given(st.text("abc", max_size=6), st.text("abc", max_size=8), STOPS)
def test_no_stop_acts_within_the_reasoning(thought, answer, stops):
    delimiters = ("<t>", "</t>")
    start = f"<t>{thought}</t>\n\n"
    found = stop_by_typing(answer, stops)
    assert first_stop(start + answer, stops, delimiters) == (found and (len(start) + found[0], found[1]))
    assert first_stop(f"<t>{thought}", stops, delimiters) is None
    assert Reasoning(start="<t>", end="</t>").answer_in(start + answer, "") == answer


@thorough
@given(st.text("abc", max_size=12), STOPS)
def test_a_server_that_cuts_at_a_delegated_stop_changes_no_text(text, stops):
    def cut(text, stops):
        return text[: (stop_by_typing(text, stops) or [None])[0]]

    assert cut(cut(text, safe_to_delegate(stops)), stops) == cut(text, stops)


@pytest.fixture(scope="module", params=[byte_tokenizer, sentencepiece_tokenizer])
def vocabulary(request, folder):
    """A decoder, and a way to spell a piece of text as tokens."""
    tokenizer = request.param()
    tokenizer.save(str(folder / "tokenizer.json"))

    def spell(*pieces):
        ids = []
        for piece in pieces:
            word = tokenizer.token_to_id(piece.replace(" ", "Ġ")) if len(piece) > 1 else None
            ids += tokenizer.encode(piece, add_special_tokens=False).ids if word is None else [word]
        return ids

    return Detokenizer(str(folder / "tokenizer.json")), spell


PIECES = st.lists(st.sampled_from(["a", "b", " ", "\n", "é", "日", "🦉", "abcde", " so", "<sep>"]), max_size=12)
PROMPTS = st.text("ab é🦉", max_size=4).map("g{}".format)


@thorough
@given(PROMPTS, PIECES, st.lists(st.text("abcs \né🦉", min_size=1, max_size=2), max_size=3), st.integers(1, 5))
def test_a_watcher_cuts_the_text_at_its_stop_however_the_tokens_come(vocabulary, prompt, pieces, stops, step):
    decoder, spell = vocabulary
    ids, text = [*spell(*pieces), EOS], "".join(pieces)
    watcher = Watcher(Request("key", spell(prompt), 999, [EOS], stops, keep_special_tokens=True), decoder)
    cut, stop = stop_by_typing(text, stops) or (len(text), None)
    for start in range(0, len(ids), step):
        if answer := watcher.feed(ids[start : start + step]):
            break
        assert text[:cut].startswith(watcher.settled_text())
    assert answer.text == text[:cut]
    assert answer.stop == stop
    assert answer.finish_reason == ("stop" if stop else "eos")
    needed = next((n for n in range(len(pieces) + 1) if stop_by_typing("".join(pieces[:n]), stops)), None)
    if needed is not None:
        assert len(spell(*pieces[: needed - 1])) < len(answer.token_ids) <= len(spell(*pieces[:needed]))


@seeded
@given(PROMPTS, PIECES)
def test_decoding_keeps_every_character_and_drops_only_special_tokens(vocabulary, prompt, pieces):
    decoder, spell = vocabulary
    ids = spell(*pieces)
    assert decoder.continuation(spell(prompt), ids) == "".join(pieces)
    answer = Watcher(Request("key", spell(prompt), 999, [EOS]), decoder).feed([*ids, EOS])
    assert answer.text == "".join(piece for piece in pieces if piece != "<sep>")
    if ids:
        answer = Watcher(Request("key", spell(prompt), len(ids), [EOS]), decoder).feed([*ids, SEP, EOS])
        assert answer.finish_reason == "length"
        assert answer.token_ids == ids


IDS = st.lists(st.integers(0, 2), min_size=1, max_size=3)
SETTINGS = st.fixed_dictionaries({}, optional={"stop": STOPS, "temperature": st.just(0.5), "top_k": st.integers(1, 2)})
REQUEST = [st.sampled_from("ab"), IDS, st.integers(1, 2), SETTINGS, st.tuples(st.integers(0, 1), st.sampled_from("xy"))]


@thorough
@given(st.tuples(*REQUEST), st.tuples(*REQUEST), st.integers(0, 4))
def test_requests_share_a_key_only_if_they_are_the_same(one, other, changed):
    def made(fingerprint, ids, max_tokens, fields, draw):
        prompt = SimpleNamespace(token_ids=ids, max_tokens=max_tokens, messages=None)
        request = make_request(fingerprint, prompt, fields, draw)
        return request.key, (fingerprint, dataclasses.replace(request, key=""))

    (key, content), (other_key, other_content) = made(*one), made(*one[:changed], other[changed], *one[changed + 1 :])
    assert (key == other_key) == (content == other_content)
    assert made(*one[:3], dict(reversed(one[3].items())), one[4])[0] == key
    assert (made(*one[:4], (9, "z"))[0] == key) == ("temperature" not in one[3])


@seeded
@given(*[st.lists(st.tuples(IDS, IDS), min_size=1, max_size=3)] * 2)
def test_a_scoring_request_holds_its_texts_and_is_keyed_by_them(one, other):
    def made(pairs):
        texts = [SimpleNamespace(ids=prompt + scored, scored=len(scored)) for prompt, scored in pairs]
        return scoring_request("model", texts)

    request = made(one)
    whole = [(request.token_ids + tail, scored) for tail, scored in request.continuations]
    assert [(ids[:-scored], ids[-scored:]) for ids, scored in whole] == one
    assert (request.key == made(other).key) == (one == other)


@seeded
@given(OBJECTS, TEXT, TEXT)
def test_a_digest_keeps_its_stored_form(fields, left, right):
    form = "[" + json.dumps(fields, sort_keys=True, separators=(",", ":")) + "]"
    assert json_text.digest(dict(reversed(fields.items()))) == hashlib.sha256(form.encode()).hexdigest()[:32]
    assert (json_text.digest(left, right) == json_text.digest(left + right, "")) == (not right)


@seeded
@given(st.sets(made_of("a", "A", "-", "/", ".", " ", "é", "\ud83d", "x" * 61, least=1, most=3), max_size=8))
def test_slugs_are_plain_and_distinct(names):
    names |= {slug(name) for name in names}
    assert len({slug(name) for name in names}) == len(names)
    assert all(re.fullmatch("[a-z0-9][a-z0-9-]*", slug(name)) for name in names)


@seeded
@given(JSON)
def test_json_agrees_with_the_standard_library(value):
    text = json_text.dumps(value)
    assert json.loads(text.encode()) == json_text.loads(json.dumps(value)) == json_text.from_cell(text) == value
    assert json_text.dumps(json_text.loads(text)) == text


@seeded
@given(st.integers(), st.text("0159", min_size=1, max_size=20), st.sampled_from(["", "e5", "E-07", "e+400"]))
def test_a_number_keeps_its_spelling(whole, fraction, exponent):
    text = f"[{whole}.{fraction}{exponent}]"
    assert json_text.dumps(json_text.loads(text)) == text


@pytest.mark.parametrize(
    ("options", "text"),
    [({"allow_nan": False}, "NaN"), ({"floats": "finite"}, "1e999"), ({"allow_repeated_keys": False}, '{"a":1,"a":2}')],
)
def test_each_option_of_the_decoder_rejects_what_is_otherwise_read(options, text):
    assert json_text.decoder().decode(text)
    with pytest.raises(ValueError):
        json_text.decoder(**options).decode(text)


def parsed(suffix, content, encoding=None):
    return [fields for _, fields in READERS[suffix](File("d", lambda: io.BytesIO(content), encoding))]


@st.composite
def tables(draw, cells=TEXT, names=("q", "a b", "é", 'x"y', "c,d", "e;f", "g\nh")):
    header = draw(st.lists(st.sampled_from(names), min_size=2, max_size=3, unique=True))
    row = st.tuples(*[cells] * len(header)).filter(lambda row: "".join(row).strip())
    return header, [dict(zip(header, values, strict=True)) for values in draw(st.lists(row, min_size=1, max_size=3))]


@thorough
@given(
    tables(), st.sampled_from(",;\t"), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.booleans(), st.booleans()
)
def test_a_table_reads_the_same_however_it_was_saved(table, separator, encoding, has_blanks, quotes_all):
    header, records = table
    # A bare header that holds another separator is ambiguous.
    quotes_all |= any(other in "".join(header) for other in set(",;") - {separator})
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=csv.QUOTE_ALL if quotes_all else 0)
    for row in (header, *(record.values() for record in records)):
        writer.writerows([*([[], [""] * len(header)] if has_blanks else []), row])
    suffixes = [".csv", ".tsv"] if separator == "\t" else [".csv"]
    for suffix in suffixes:
        assert parsed(suffix, text.getvalue().encode(encoding), encoding if "16" in encoding else None) == records


@settings(seeded, max_examples=15)
@given(tables(st.text('ab ,;"\né🦉', max_size=4) | st.integers(-(10**12), 10**12).map(str)))
def test_a_workbook_reads_as_its_csv(table):
    header, records = table
    assume(all(cell.strip() or not cell for record in records for cell in record.values()))
    book = openpyxl.Workbook()
    for row in (header, *(record.values() for record in records)):
        book.active.append([int(cell) if cell.lstrip("-").isdigit() else cell for cell in row])
    content = io.BytesIO()
    book.save(content)
    assert parsed(".xlsx", content.getvalue()) == records


@seeded
@given(st.lists(OBJECTS, min_size=1, max_size=3), st.sampled_from([".jsonl", ".json"]))
def test_json_records_read_back(folder, records, suffix):
    path = str(folder / f"out{suffix}")
    write_records(path, records, [])
    assert [record.fields for record in read_records(path)] == records


@thorough
@given(tables(made_of(*'a1 \t\r\n,;"=+-@(é', most=5)), st.sampled_from([".csv", ".tsv"]))
def test_a_written_table_reads_back_with_only_apostrophes_added_and_no_formula(folder, table, suffix):
    header, records = table
    path = str(folder / f"out{suffix}")
    write_records(path, records, header)
    found = [record.fields for record in read_records(path)]
    with open(path, newline="", encoding="utf-8") as file:
        assert list(csv.DictReader(file, delimiter="," if suffix == ".csv" else "\t")) == found
    assert [{name: cell.replace("'", "") for name, cell in fields.items()} for fields in found] == records
    for cell in [cell for fields in found for cell in fields.values() if cell.lstrip().startswith(tuple("=+-@"))]:
        float(cell)
    with open(path, newline="", encoding="utf-8") as file:
        split = [cell for row in csv.reader(file, delimiter=";") for cell in row]
    assert suffix == ".tsv" or not any(cell.startswith("=") for cell in split)


@thorough
@given(
    made_of(*'a1,;\t"\n\r{}[]: \0\xff', "sep=", '{"a":', most=14), st.sampled_from([".csv", ".tsv", ".json", ".jsonl"])
)
def test_any_bytes_give_records_or_a_refusal(text, suffix):
    with suppress(InputError):
        assert all(isinstance(fields, dict) for fields in parsed(suffix, text.encode("latin-1")))
    with suppress(RowError):
        json_text.from_cell(text)


@seeded
@given(made_of(*"a1: #-'\"\\\n\r\t\0\x85\xa0\u2028\u202e\ufeff\uffff\ud83dé🦉", "true", "null", "<<", "{{", "x " * 60))
def test_any_text_survives_as_a_key_a_value_and_a_comment_in_yaml(text):
    content = {"a": Commented(text, text), "b": {f"k{text[:20]}": [text, {"c": text}], "d": Commented(None, text)}}
    assert as_read(content) == {"a": text, "b": {f"k{text[:20]}": [text, {"c": text}]}}


@seeded
@given(TEXT | ODD_TEXT)
def test_a_literal_gives_its_text(text):
    assert Template("prompt", literal(text)).render({}) == text


@seeded
@given(TEXT.filter(bool) | st.sampled_from(["true", "None", "not", "record", "self", "range", "items", "²", "ª"]))
def test_any_field_can_be_read(name):
    assert Template("prompt", reading(name)).render({name: "value"}) == "value"


@thorough
@given(
    st.integers(-(10**12), 10**12),
    st.integers(0, 3),
    st.sampled_from(["f", ",f"]),
    st.sampled_from(
        ["{}", "So 3 + 4 gives {}.", "It costs ${} now", "**{}**", "\\boxed{{{}}}", "#### {}\nor 5", "({})"]
    ),
)
def test_a_written_number_is_found(digits, places, form, sentence):
    number = Decimal(digits).scaleb(-places)
    assert find_number(sentence.format(format(number, form))) == (format(number, "f"), Fraction(number))


@thorough
@given(made_of(*"0123.,-/:e^ $²٣", "\\frac{", "}{", "}", "#### ", most=10), st.booleans())
def test_any_text_gives_a_whole_number_or_none(text, first):
    if found := find_number(text, first=first):
        assert Fraction(found[0]) == found[1]


@seeded
@given(
    st.sampled_from("ABCDE"),
    st.sampled_from(["{}", "({})", "{}. Paris", "The answer is {}.", "Not (C). Answer: **{}**", "So \\boxed{{{}}}"]),
    made_of(*"ABEIa ().*\n", "answer is ", " or "),
)
def test_a_written_choice_is_found_and_no_other_letter_is(letter, sentence, noise):
    assume(letter != "E" or "(C)" not in sentence)
    assert find_choice(sentence.format(letter), "ABCD") == (None if letter == "E" else letter)
    assert find_choice(noise, "ABCD") in (None, *"ABCD")
    assert find_choice(f"The answer is {letter} or B", "ABCD") is None


ARGUMENTS = st.dictionaries(st.sampled_from(["x", "name"]), JSON | st.sampled_from(["</tool_call>", "[TOOL_CALLS]"]))
WRITERS = [
    ("hermes", lambda call: f"<tool_call>\n{json.dumps(call._asdict())}\n</tool_call>"),
    ("mistral", lambda call: f"[TOOL_CALLS]{json.dumps([call._asdict()])}"),
    ("mistral", lambda call: f"[TOOL_CALLS]{call.name}[ARGS]{json.dumps(call.arguments)}"),
    ("llama", lambda call: json.dumps({"name": call.name, "parameters": call.arguments}) + "; "),
]


@seeded
@given(st.lists(st.builds(ToolCall, st.sampled_from(["f", "shop.price"]), ARGUMENTS), min_size=1, max_size=2))
def test_written_calls_read_back(calls):
    for dialect, write in WRITERS:
        assert NATIVE[dialect]("".join(map(write, calls)), {}).calls == calls
    step = json.dumps({"tool": calls[0].name, "arguments": calls[0].arguments})
    assert read_step(f"I call {step} and get {{}}", {}) == (step, calls[:1])


@thorough
@given(
    made_of(
        *("<tool_call>", "</tool_call>", "[TOOL_CALLS]", "[ARGS]", "<function=f>", "</function>", "<parameter=x>"),
        *("</parameter>", '{"name": "f"', '{"tool": 1', ', "arguments": ', "{}", "}", "[", "]", "NaN", '"f"', "1"),
    )
)
def test_any_reply_gives_calls_or_a_reason(text):
    for reader in (read_step, *NATIVE.values()):
        with suppress(ValueError):
            assert all(type(name) is str and type(arguments) is dict for name, arguments in reader(text, {}).calls)


@seeded
@given(st.text("ab:", min_size=1, max_size=4).filter(lambda name: name[0] != ":"), st.text("ab:", max_size=4))
def test_a_reference_splits_into_its_parts(name, candidate):
    store = SimpleNamespace(names_in=lambda folder: ["run"] * (folder == f"runs/{slug(name)}"))
    for version in (name, f"{name}@0af", f"{name}@eu-live"):
        assert split_reference(store, f"{version}:{candidate}" if candidate else version) == (version, candidate)


def test_the_flags_are_the_generation_settings():
    flags = {field.name for field in dataclasses.fields(SettingFlags)}
    # The seed is the spec's, and only `generate` has flags for the other two.
    assert flags - {"seed"} == Generation.model_fields.keys() - {"repeats", "logprobs"}


@seeded
@given(made_of(*"an\\\n\r\té", least=1), JSON, st.text("ab=/.", min_size=1, max_size=5))
def test_flags_give_back_what_was_spelled(stop, value, path):
    spelled = stop.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", "\\r").replace("\t", "\\t")
    assert SettingFlags(stop=[spelled]).generation() == {"stop": [stop]}
    flags = ModelFlags(engine="vllm", engine_option=[f"args.a.b={json.dumps(value)}", f"python={path}"])
    assert flags.candidate() == {"engine": {"name": "vllm", "args": {"a.b": value}, "python": path}}
    assert ModelFlags(adapter=[f"name={path}"]).adapters()["name"]["adapter"]["path"] == path


@seeded
@given(
    st.lists(made_of("args", ".", "=", "1", "[" * 2000, most=4) | st.sampled_from(["args=1", "args.a=1"]), max_size=3)
)
def test_any_engine_options_give_keys_or_a_refusal(options):
    with suppress(InputError):
        assert ModelFlags(engine="vllm", engine_option=options).candidate()["engine"]["name"] == "vllm"
