"""What `check` says about the processor that it runs on."""

import pytest


@pytest.mark.parametrize(
    ("flags", "options", "is_advised"),
    [
        ("avx512f amx_bf16 amx_tile", {}, True),
        ("avx512f avx512_bf16", {}, False),
        ("amx_bf16", {"precision": "f32"}, False),
    ],
)
def test_bf16_is_suggested_on_amx_unless_a_precision_was_chosen(project, monkeypatch, flags, options, is_advised):
    (project.folder / "cpuinfo").write_text(f"processor : 0\nflags : fpu {flags}\n")
    monkeypatch.setattr("prefect_evals.engines.openvino.options._CPU_INFO", project.folder / "cpuinfo")
    spec = project.spec([{"q": "?", "a": "ok"}], candidate={"engine": {"name": "openvino"} | options})
    status, _, log = project.cli("check", spec)
    assert status == 0
    assert ("`precision: bf16`" in log) == is_advised
