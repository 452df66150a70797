"""What would take all the memory or time is refused, and real sizes are not."""

import gzip
import json

import jinja2
import pytest

from prefect_evals import InputError
from prefect_evals.dataset.sources import read_records
from prefect_evals.errors import RowError
from prefect_evals.spec.loader import read_yaml
from prefect_evals.utils.json_text import dumps
from prefect_evals.utils.templates import Template, check_syntax


@pytest.mark.parametrize(
    ("name", "start", "repeated", "message"),
    [
        ("d.jsonl.gz", b'{"q": 1}\n{"q": "', b"x", "line 2: the record is longer than the limit of 50,000,000"),
        ("d.json.gz", b'{"q": "', b"x", "longer than the limit"),
        ("d.csv.gz", b'q,a\n1,"', b"x" * 999 + b"\n", "line 2: .* quote that is never closed"),
    ],
    ids=["jsonl", "json", "csv"],
)
def test_a_compressed_bomb_is_refused(tmp_path, name, start, repeated, message):
    megabyte = gzip.compress(repeated * (10**6 // len(repeated)))
    (tmp_path / name).write_bytes(gzip.compress(start) + megabyte * 5000)
    with pytest.raises(InputError, match=message):
        list(read_records(str(tmp_path / name)))


def test_a_json_list_has_a_limit_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr("prefect_evals.dataset.readers.LARGEST_RECORD", 100)
    monkeypatch.setattr("prefect_evals.dataset.readers._LARGEST_LIST", 1000)

    def read(records):
        (tmp_path / "d.json").write_text(json.dumps(records))
        return list(read_records(str(tmp_path / "d.json")))

    assert len(read([{"q": "x"}] * 50)) == 50
    with pytest.raises(InputError, match="record 2: the record is longer"):
        read([{"q": "x"}, {"q": "x" * 101}])
    with pytest.raises(InputError, match=r"Write it as \.jsonl"):
        read([{"q": "x"}] * 100)


def test_a_prompt_of_a_million_tokens_passes(tmp_path):
    (tmp_path / "d.csv").write_text("q,a\n" + "word " * 10**6 + ",1\n")
    (record,) = read_records(str(tmp_path / "d.csv"))
    assert len(Template("prompt", "Q: {{ q | replace('o', 'a') ~ a }}").render(record.fields)) == 5 * 10**6 + 4


@pytest.mark.parametrize("suffix", ["jsonl", "json"])
def test_nesting_in_a_record(tmp_path, suffix):
    def read(depth):
        path = tmp_path / f"d.{suffix}"
        path.write_text('{"q": ' * depth + "1" + "}" * depth)
        return dumps(next(read_records(str(path))).fields)

    assert read(200).count("{") == 200
    for depth in (201, 100_000):
        with pytest.raises(InputError, match="nested deeper than the limit of 200 levels"):
            read(depth)


def aliases(first, form):
    return f"a0: &a0 {first}\n" + "".join(
        f"a{level + 1}: &a{level + 1} {form % ', '.join([f'*a{level}'] * 9)}\n" for level in range(12)
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (aliases("x", "[%s]"), "line 8: with its aliases written out"),
        (aliases("{k: v}", "{<<: [%s]}"), "with its aliases written out"),
        (aliases("x" * 10**4, "[%s]"), "line 6: with its aliases written out"),
        ("a: &a [*a]", "nested deeper"),
        ("a: " + "{a: " * 100_000, "nested deeper than the limit of 64 levels"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99)), "nested deeper"),
    ],
    ids=["lists", "merges", "texts", "cycle", "nesting", "chain"],
)
def test_a_spec_is_measured_with_its_aliases_written_out(tmp_path, text, message):
    (tmp_path / "spec.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_yaml(str(tmp_path / "spec.yaml"), "spec.yaml", "spec")


def test_ordinary_aliases_pass(tmp_path):
    (tmp_path / "spec.yaml").write_text("a: &a {k: [1]}\nb: {<<: *a, j: 2}")
    assert read_yaml(str(tmp_path / "spec.yaml"), "spec.yaml", "spec")[1]["b"] == {"k": [1], "j": 2}


@pytest.mark.parametrize(
    "source",
    [
        "{{ 'x' * 10**10 }}",
        "{{ [q] * 10**6 }}",
        "{{ 9**(9**9) }}",
        "{{ q | center(10000000000) }}",
        "{{ 'x' | center(10000000000) }}",
        "{{ q | indent(10**10) }}",
        "{{ q | replace('x', q * 1000) }}",
        "{{ range(100000) | join(q) }}",
        "{{ q | batch(10**10, 'x') | list }}",
        "{{ 1 | round(10**9, 'ceil') }}",
        "{{ q.ljust(10**10) }}",
        "{% for a in [1] %}{{ '{:{width}}'.format(1, width=10**10) }}{% endfor %}",
        "{{ (q * 1000).join(q) }}",
        "{{ '%9999999999d' % 1 }}",
        "{{ '%*d' | format(10**10, 1) }}",
        "{{ '{:{}}'.format(1, 10**10) }}",
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% for a in range(99999) %}{{ q }}{% endfor %}",
        "{% set all %}{% for a in range(99999) %}" + "x" * 1000 + "{% endfor %}{% endset %}",
        "{% set n = namespace(s=q) %}{% for a in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
        "{% set n = namespace(s=q) %}{% for a in range(99) %}{% set n.s = n.s + n.s %}{% endfor %}",
        "{% macro m(n) %}{% if n %}{{ m(n - 1) }}{{ m(n - 1) }}{% endif %}{% endmacro %}{{ m(50) }}",
    ],
    ids=lambda source: source[:60],
)
def test_a_template_is_stopped_at_its_limit(source):
    with pytest.raises(RowError, match=r"`prompt`: .* the limit of"):
        Template("prompt", check_syntax(source)).render({"q": "x" * 10_000})


@pytest.mark.parametrize(
    "source",
    [
        "{{ '-' * 3 }}{{ 2**10 % 7 }} {{ '%05.1f' % 2 }} {{ '{:>4}'.format(q) }} {{ '%s!' | format(q) }}",
        "{{ q | center(9) | indent(2, true) | replace('a', 'bb', 1) | wordwrap(3) }} {{ 1.26 | round(1) }}",
        "{{ rows | join(', ', attribute='k') }} {{ '/'.join(q) }} {{ q.zfill(5).replace('0', '') ~ (1 + 1) }}",
        "{% for row in rows | selectattr('k') if row.k > 1 %}{{ loop.length }}{{ q.upper() }}{% else %}-{% endfor %}",
        "{% for a in [[1], [2, [3]]] recursive %}{{ a if a is number else loop(a) }}{% endfor %}",
        "{% macro m(function) %}{{ function }}{% endmacro %}{{ m(function=q) }}{{ q | slice(2) | map('join') | join }}",
    ],
    ids=lambda source: source[:30],
)
def test_within_the_limits_a_template_is_plain_jinja(source):
    fields = {"q": "a b", "rows": [{"k": 1}, {"k": 2}]}
    assert Template("prompt", source).render(fields) == jinja2.Template(source).render(fields)


def test_a_template_that_keeps_passing_its_limit_ends_the_run():
    template = Template("prompt", "{{ 'x' * n }}")
    for _ in range(4):
        with pytest.raises(RowError):
            template.render({"n": 10**10})
        assert template.render({"n": 2}) == "xx"
    with pytest.raises(InputError, match="the limit of"):
        template.render({"n": 10**10})


@pytest.mark.parametrize("source", ["{{ " + "(" * 999 + " }}", "{% for a in b %}" * 30 + "{% endfor %}" * 30], ids=len)
def test_nesting_in_a_template(source):
    with pytest.raises(ValueError, match="nested too deeply"):
        check_syntax(source)
