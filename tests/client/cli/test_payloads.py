import io
import sys

import pytest

from headrace.cli.inputs.payloads import read_payloads
from headrace_core.errors import HeadraceError

LINES = '{"a": 1}\n{"a": "é\u2028"}\n'


@pytest.mark.parametrize(
    "data",
    [
        LINES.encode(),
        LINES.encode("utf-8-sig"),
        LINES.encode("utf-16"),
        LINES.replace("\n", "\r\n\r\n").encode(),
        LINES.replace("\n", "\r").encode(),
        ("\n  " + LINES.strip()).encode(),
        b"".join(line.encode("utf-8-sig") for line in LINES.split("\n")),
        '[\n  {"a": 1},\n  {\n    "a": "é\u2028"\n  }\n]\n'.encode(),
        '{\n  "a": 1\n}\n{\n  "a": "é\u2028"\n}'.encode(),
    ],
)
def test_payloads_are_read_however_they_were_saved(data):
    assert read_payloads(data, "file", dict) == [{"a": 1}, {"a": "é\u2028"}]


@pytest.mark.parametrize(
    ("data", "line"),
    [
        (b'{"a": 1}\r\n\r\n{"a": }\r\n', 3),
        (b'{"a": 1}\n{"a": 2\n{"a": 3}\n', 2),
        (b'[\n{"a": 1},\n7\n]', 3),
        (b'[\n{"a": 1}\n{"a": 2}\n]', 3),
        (b'{"a": 1}\n{"a": {"b": 1, "b": 2}}', 2),
        (b'{"a": 1}\n{"a": "\xe9"}', 2),
        (b"\r\n", 1),
        pytest.param(b"\n" + b"[" * 100_000, 2, id="deep"),
    ],
)
def test_a_fault_is_named_by_its_line(data, line):
    with pytest.raises(HeadraceError, match=f"file, line {line}: "):
        read_payloads(data, "file", dict)


def test_each_payload_starts_a_run_and_pairs_fill_in_the_rest(headrace, either_store, monkeypatch):
    piped = io.BytesIO(b'{"a": 1}\n{"a": 2, "b": 20}\n')
    piped.name = "<stdin>"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(piped))
    ids = headrace("start", "add", "b=10", "--from", "-").out.split()
    assert [headrace("result", id).json for id in ids] == [11, 22]


def test_one_wrong_payload_starts_none(headrace, shop, tmp_path):
    (tmp_path / "many.jsonl").write_text('{"a": 1}\n\n{"a": "x"}\n')
    outcome = headrace("start", "add", "--from", "many.jsonl")
    assert (outcome.code, "many.jsonl, line 3: argument 'a' of add" in outcome.err) == (2, True)
    assert headrace("runs", "--json").json == []
