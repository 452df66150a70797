"""A lane on a host that shares no file with the flow, and whose link is cut in the middle of the run."""

import json
import subprocess
import sys

import pytest
import second_host
from project import questions

pytestmark = pytest.mark.hosts


def test_every_row_is_there_once_after_the_link_is_cut_and_restored(tmp_path):
    command = ["unshare", "--net", sys.executable, second_host.__file__, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    found, rows = json.loads(done.stdout), second_host.ROWS
    assert found["hosts_with_the_spec"] == [True, False]
    assert found["hosts_with_the_engines_notes"] == [False, True]
    assert 0 < found["stored_during_the_cut"] < rows
    assert found["rows"] == [[question, "ok"] for question in questions(rows)]
    assert found["requests"] == {"generated": rows, "reused": 0, "failed": 0}
    assert found["stored"] == rows
    assert found["damaged"] == []
