"""What is particular to the `triton` engine, against a real Triton server."""

import itertools
import json
import subprocess
import threading

import pytest
import tiny
from conformance import outputs, rows_by, run_cases, spec_of_cases
from project import questions, summary_of, wait_for
from triton_server import Triton

pytestmark = pytest.mark.triton

MODELS = [f"{name}{kind}" for name in ("tensorrt_llm", "ensemble", "tensorrt_llm_bls") for kind in ("", "_plain")]
LLMAPI = ["llmapi", "llmapi_plain"]
MODELS += LLMAPI
FEW = {"few": ([f"row {index}" for index in range(12)], {"max_tokens": 6})}


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return tiny.save_random_llama(tmp_path_factory.mktemp("llama"), num_key_value_heads=1)


@pytest.fixture(scope="module")
def adapters(llama, tmp_path_factory):
    return [tiny.save_adapter(llama, tmp_path_factory.mktemp("adapter"), 0.3, seed, r=4) for seed in range(2)]


@pytest.fixture(scope="module")
def counter(tmp_path_factory):
    """It counts from any capital to Z, and starts again."""
    ids = tiny.ids_of(tiny.byte_tokenizer(), "ABCDEFGHIJKLMNOPQRSTUVWXYZA")
    follows = {last: {following: 1} for last, following in itertools.pairwise(ids)}
    return tiny.save_scripted_llama(tmp_path_factory.mktemp("counter"), follows)


def served(server, tokenizer, model="tensorrt_llm", **options):
    return {"model": model, "tokenizer": str(tokenizer), "engine": server.engine | options}


def test_u2_every_model_keeps_the_first_space_and_drops_the_echo(triton, tmp_path):
    tokenizer = tiny.sentencepiece_tokenizer()
    colon, space, n, o = map(tokenizer.token_to_id, ":▁no")
    model = tiny.save_scripted_llama(tmp_path / "model", {colon: {space: 1}, space: {n: 1}, n: {o: 1}})
    tokenizer.save(str(model / "tokenizer.json"))
    triton.serve(model)
    candidates = {name: served(triton, model, name) for name in MODELS}
    rows = rows_by("candidate", summary_of(spec_of_cases(tmp_path, candidates, {"one": (["say no:"], {})})))
    assert {name: outputs(rows[name]) for name in MODELS} == {name: [" no"] for name in MODELS}
    counts = [(rows[name][0]["output_tokens"], rows[name][0]["finish_reason"]) for name in MODELS]
    assert counts == [(4, "eos")] * 2 + [(3, "unknown"), (None, "unknown")] * 2 + [(None, "eos")] * 2


def test_b2_a_chat_template_gets_no_second_bos_from_a_text_model(triton, llama, tmp_path):
    triton.serve(llama)
    candidates = {name: served(triton, llama, name) for name in ("tensorrt_llm", "ensemble")}
    rows = rows_by("candidate", summary_of(spec_of_cases(tmp_path, candidates, {"chat": FEW["few"]})))
    assert outputs(rows["ensemble"]) == outputs(rows["tensorrt_llm"])
    assert len({call["id"] for call in triton.calls}) == 24
    bare = served(triton, llama, "ensemble") | {"chat_template": "{{ messages[0].content }}"}
    assert "`add_special_tokens` to false" in run_cases(tmp_path, bare, {"chat": (["hi"], {})})["chat"][0]["error"]


@pytest.mark.parametrize("model", ["tensorrt_llm", "ensemble"])
def test_an_adapter_is_sent_once_and_again_after_eviction(triton, llama, adapters, tmp_path, model):
    candidates = {str(index): served(triton, llama, model) | {"adapter": path} for index, path in enumerate(adapters)}
    versions, times_sent = [], []
    for slots in (2, 1):
        triton.serve(llama, lora_slots=slots)
        summary = summary_of(spec_of_cases(tmp_path, candidates, FEW))
        assert summary["complete"]
        versions.append(summary["version"])
        times_sent.append(sum("lora_weights" in call["inputs"] for call in triton.calls))
    assert versions[0] == versions[1]
    assert times_sent[0] == 2
    assert times_sent[1] > 2


def test_a_server_that_passes_over_an_adapter_is_caught(triton, llama, adapters, tmp_path):
    triton.serve(llama, lora_slots=0)
    rows = run_cases(tmp_path, served(triton, llama) | {"adapter": adapters[0]}, FEW)["few"]
    assert all("the adapter changes nothing" in row["error"] for row in rows)


def test_a_fifth_of_calls_break_some_in_mid_completion(triton, llama, tmp_path):
    spec = spec_of_cases(tmp_path, {"it": served(triton, llama)}, {"many": ([*map(str, range(80))], {"max_tokens": 4})})
    triton.serve(llama)
    clean = summary_of(spec)
    triton.serve(llama, failing=0.2)
    assert clean["complete"]
    assert summary_of(spec)["version"] == clean["version"]
    assert any("error" in call for call in triton.calls)


def test_a_restart_in_mid_run(llama, adapters, tmp_path):
    def restart():
        wait_for(lambda: len(server.calls) > 5)
        server.__exit__()
        calls_before.append(len(server.calls))
        server.__enter__()

    with Triton(tmp_path, "--model-control-mode=explicit", "--load-model=tensorrt_llm") as server:
        candidate = served(server, llama, concurrency=2) | {"adapter": adapters[0]}
        spec = spec_of_cases(tmp_path, {"it": candidate}, FEW)
        calls_before = []
        server.serve(llama)
        clean = summary_of(spec)
        server.serve(llama, delay=0.1)
        threading.Thread(target=restart).start()
        assert summary_of(spec)["version"] == clean["version"]
        assert clean["complete"]
        assert calls_before[0] < 14


def test_a_stream_is_asked_to_end_at_a_stop_that_the_server_cannot_see(triton, counter, tmp_path):
    triton.serve(counter, delay=0.05)
    # The prompt has begun it, so it is not sent as a stop word.
    (row,) = run_cases(tmp_path, served(triton, counter), {"one": (["C"], {"stop": "CD", "max_tokens": 200})})["one"]
    assert row["output"] == "DEFGHIJKLMNOPQRSTUVWXYZAB"
    (call,) = triton.calls
    assert call["tokens"] < 200
    assert call["stopped"]


def test_llmapi_answers_as_the_model_that_takes_ids(triton, llama, tmp_path, caplog):
    triton.serve(llama)
    prompts = ["one", "two"]
    cases = {"chat": (prompts, {"max_tokens": 5, "stop": ["e", "zz"]})}
    cases["sampled"] = (prompts, {"max_tokens": 5, "temperature": 0.8, "top_k": 20, "top_p": 0.9})
    candidates = {name: served(triton, llama, name) for name in ("tensorrt_llm", *LLMAPI)}
    rows = rows_by("candidate", summary_of(spec_of_cases(tmp_path, candidates, cases)))
    answers = {name: [(row["error"], row["output"], row["finish_reason"]) for row in rows[name]] for name in rows}
    assert not any(error for error, *_ in answers["tensorrt_llm"])
    assert answers["llmapi"] == answers["tensorrt_llm"]
    assert answers["llmapi_plain"] == answers["tensorrt_llm"]
    assert "ignores seeds" in caplog.text


def test_llmapi_is_asked_to_end_at_a_stop(triton, counter, tmp_path):
    triton.serve(counter, delay=0.02)
    case = {"one": (["A"], {"stop": "DE", "max_tokens": 200})}
    (row,) = run_cases(tmp_path, served(triton, counter, "llmapi"), case)["one"]
    assert (row["output"], row["finish_reason"]) == ("BC", "stop")
    (call,) = triton.calls
    assert call["stopped"]


def test_a_late_request_behind_an_ensemble_is_stopped(triton, counter, tmp_path):
    triton.serve(counter)
    run_cases(tmp_path, served(triton, counter, "ensemble"), {"warm": (["A"], {"max_tokens": 1})})
    triton.serve(counter, delay=0.2)
    candidate = served(triton, counter, "ensemble", timeout=1, patience=0.1)
    (row,) = run_cases(tmp_path, candidate, {"one": (["A"], {"max_tokens": 200})})["one"]
    assert "no answer in 1 seconds" in row["error"]
    wait_for(lambda: triton.calls)
    assert triton.calls[0]["tokens"] < 200


def test_a_completion_that_the_server_shortens_and_a_prompt_that_it_refuses_fail_alone(triton, counter, tmp_path):
    triton.serve(counter, max_seq_len=10)
    rows = run_cases(tmp_path, served(triton, counter), {"all": (["A", "xxxxxA", "x" * 12], {"max_tokens": 5})})["all"]
    fits, shortened, too_long = outputs(rows)
    assert fits == "BCDEF"
    assert "Set `context`" in shortened
    assert "exceeds maximum input length" in too_long
    assert len(triton.calls) == 3


def test_zeros_are_no_logprobs(triton, llama, tmp_path):
    case = {"one": (["hi"], {"max_tokens": 3, "logprobs": True})}
    found = []
    for zeros in (False, True):
        triton.serve(llama, zeros=zeros)
        found.append(run_cases(tmp_path, served(triton, llama), case)["one"][0]["logprobs"])
    assert len(found[0]) == 3
    assert max(found[0]) < 0
    assert found[1] is None


@pytest.mark.parametrize(
    ("model", "generation", "message"),
    [
        ("tensorrt", {}, "has no model 'tensorrt'"),
        ("preprocessing", {}, "has no tensor max_tokens"),
        ("tensorrt_llm_plain", {"logprobs": True}, "`normalize_log_probs` to false"),
        ("ensemble", {"stop": "<sep>"}, "takes the special token"),
        ("ensemble", {"logit_bias": {"40": 1}}, "for other tokens than 40"),
        ("llmapi", {"presence_penalty": 1}, "`engine: tensorrt-llm`"),
        ("llmapi", {"logprobs": True}, "`engine: tensorrt-llm`"),
        ("tensorrt_llm_bls", {"stop_token_ids": [40]}, "its model that takes token ids"),
    ],
)
def test_what_a_model_cannot_honour_is_refused(project, triton, model, generation, message):
    assert message in project.refusal(questions(1), candidate=served(triton, "model", model), generation=generation)


def test_a_text_model_takes_a_bias_where_no_bos_comes_with_it(triton, counter, tmp_path):
    model = tiny.save_scripted_llama(tmp_path / "model", {})
    tiny.save_tokenizer(model, bos=False)
    triton.serve(model)
    bias = {"logit_bias": {tiny.byte_tokenizer().token_to_id("c"): 100}, "max_tokens": 2}
    assert outputs(run_cases(tmp_path, served(triton, model, "ensemble"), {"one": (["?"], bias)})["one"]) == ["cc"]


def test_tls_and_headers(project, counter, monkeypatch):
    subject = ["-subj", "/CN=localhost", "-addext", "subjectAltName=IP:127.0.0.1"]
    made = ["-keyout", "key.pem", "-out", "cert.pem"]
    subprocess.run(["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, *made], check=True)
    flags = [
        "--model-control-mode=explicit",
        "--load-model=tensorrt_llm",
        "--grpc-use-ssl-mutual=1",
        "--grpc-use-ssl=1",
    ]
    flags += ["--grpc-server-cert=cert.pem", "--grpc-root-cert=cert.pem", "--grpc-server-key=key.pem"]
    flags += ["--grpc-restricted-protocol=inference,metadata:team=open-sesame"]
    monkeypatch.setenv("TEAM", "open-sesame")
    tls = {"tls": True, "ca_file": "cert.pem", "cert_file": "cert.pem", "key_file": "key.pem"}
    records = [{"q": "A", "a": "BC"}]
    headers = {"Triton-Grpc-Protocol-Team": "env://TEAM"}
    with Triton(project.folder / "triton", *flags) as server:
        server.serve(counter)
        assert "check `tls`" in project.refusal(records, candidate=served(server, counter, headers=headers))
        assert "restricted" in project.refusal(candidate=served(server, counter, **tls))
        candidate = served(server, counter, headers=headers, **tls)
        summary = project.run(candidate=candidate, chat=False, generation={"max_tokens": 2})
    assert summary["metrics"][0]["value"] == 1
    assert "open-sesame" not in json.dumps(summary)
    assert "cannot reach" in project.refusal(candidate=candidate)
