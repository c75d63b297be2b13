import json
import resource
import signal
from pathlib import Path

import pytest

from tests.support.reports import report, timed, varied
from xbench.errors import UsageError
from xbench.report.formats import FORMATS, render
from xbench.report.merging import merge
from xbench.storage import reports as files
from xbench.storage.reports import load, save

VERSION_1 = Path(__file__).with_name("version_1.json")
SMALL = report(timed("核×", 10))


def keeps(loaded, saved):
    if isinstance(saved, dict):
        return all(key in loaded and keeps(loaded[key], value) for key, value in saved.items())
    if isinstance(saved, list):
        return len(loaded) == len(saved) and all(map(keeps, loaded, saved))
    return loaded == saved


def test_a_version_1_report_opens_whole():
    """Never regenerate the file: it stands for those that users have kept."""
    loaded = load(VERSION_1)
    assert keeps(json.loads(render(loaded, "json")), json.loads(VERSION_1.read_bytes()))
    assert not any(result.model_extra for result in loaded.results)
    assert all("cuda_native" in render(loaded, format_name) for format_name in FORMATS)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_any_unicode_encoding_and_line_ending(tmp_path, encoding):
    (tmp_path / "r").write_bytes(render(SMALL, "json").replace("\n", "\r\n").encode(encoding))
    assert load(tmp_path / "r") == SMALL


def test_unknown_fields_survive_at_every_level(tmp_path):
    data = json.loads(render(SMALL, "json"))
    row = data["results"][0]
    for part in (data, data["runs"]["r"], data["devices"]["gpu"], row, row["case"], row["timing"]):
        part["later"] = {"nested": [1, None]}
    (tmp_path / "r").write_text(json.dumps(data))
    save(merge([load(tmp_path / "r")] * 2), tmp_path / "r")
    assert json.loads((tmp_path / "r").read_bytes()) == data


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_file_cut_anywhere_is_called_truncated(tmp_path, encoding):
    whole = render(SMALL, "json").rstrip().encode(encoding)
    for length in range(4, len(whole)):
        (tmp_path / str(length)).write_bytes(whole[:length])
        with pytest.raises(UsageError, match="is truncated"):
            load(tmp_path / str(length))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"op,shape\n", "not JSON"),
        (b"[1]", "no schema_version"),
        (b'{"context": {}, "benchmarks": []}', "another tool's"),
        (b'{"schema_version": 1, "name": "x"}', "no results"),
        (b'{"schema_version": 2, "rows": 7}', "newer xbench"),
        (b'{"schema_version": "one", "results": []}', "schema_version"),
        (b'{"schema_version": 1, "results": [{}]}', r"results\.0\.run: Field required"),
        (b'{"schema_version": 1, "results": [], "x": NaN}', "holds NaN"),
        (b'{"schema_version": 1, "results": [], "x": "\\ud800"}', "not a valid report"),
        (b'{"schema_version": 1,\n oops "results": []}', "line 2, column 2"),
        (b"{}\n{}", "goes on after"),
        (b'{"a": ' * 100_000, "not a valid report"),
        (b"\x1f\x8b\x08", "compressed"),
        (b'{"caf\xe9": 1}', "not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "bad.json").write_bytes(content)
    with pytest.raises(UsageError, match=rf"bad\.json.*{cause}"):
        load(tmp_path / "bad.json")


def test_a_missing_file_a_folder_and_an_endless_file(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MOST_BYTES", 2**20)
    for path, cause in (
        (tmp_path / "no", "No such"),
        (tmp_path, "directory"),
        ("/dev/zero", "MiB"),
    ):
        with pytest.raises(UsageError, match=cause):
            load(path)


def test_saving_through_a_symlink_keeps_it_and_the_files_mode(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    link.symlink_to(real)
    save(varied(), link)
    real.chmod(0o640)
    save(SMALL, link)
    assert link.is_symlink() and load(real) == SMALL
    assert real.stat().st_mode & 0o777 == 0o640


def test_a_write_that_fails_half_way_leaves_the_old_file_and_no_other(tmp_path):
    save(SMALL, tmp_path / "r")
    larger, limits = varied(), resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        with pytest.raises(UsageError, match="cannot write"):
            save(larger, tmp_path / "r")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert load(tmp_path / "r") == SMALL
    assert [path.name for path in tmp_path.iterdir()] == ["r"]


def test_saving_where_it_cannot_be_done(tmp_path):
    places = {"/dev/full": "No space", tmp_path: "directory", tmp_path / "no" / "r": "No such"}
    for path, cause in places.items():
        with pytest.raises(UsageError, match=cause):
            save(SMALL, path)


def test_saving_to_standard_output_when_that_is_a_file(capfd):
    print("before", flush=True)
    save(SMALL, "/dev/stdout")
    assert capfd.readouterr().out == "before\n" + render(SMALL, "json")
