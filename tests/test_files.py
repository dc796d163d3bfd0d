"""Files as people save them, damaged ones, the cache's faults, and what a file must not be able to reach."""

import json
import os
import resource
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from click.testing import CliRunner

import graphlang as gl
from engines import Engines, assert_same, main
from graphlang.cli import main as cli
from graphlang_runtime import cache
from graphlang_runtime.cpu import machine
from processes import finish, start

SOURCE = "# Twice.\ngraph main(x: f32[M, N], k: i32) {\n  y = x * 2  # here\n  return y[:k]\n}\n"
X = np.arange(6, dtype="f4").reshape(3, 2)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.graph").write_text(SOURCE)


def run(*args, status=0):
    result = CliRunner().invoke(cli, ["run", *args, "--json"], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stderr if status else json.loads(result.stdout)["outputs"][0]["values"]


@pytest.mark.parametrize(
    "text",
    ["\ufeff" + SOURCE, SOURCE.replace("\n", "\r\n"), SOURCE.replace("\n", "\r"), SOURCE.replace(" ", "\t").rstrip()],
)
def test_sources_as_people_save_them(text):
    Path("mein Größe.GRAPH").write_bytes(text.replace("here", "größer 日本").encode())
    assert run("mein Größe.GRAPH", "-i", "x=[[1], [2]]", "-i", "k=1") == [[2]]


@pytest.mark.parametrize("name", ["größe", "gro\u0308ße", "長さ", "नाम", "ชื่อ"])
def test_names_in_any_script(name):
    engines = Engines(main(f"{name}: f32[{name}2]", f"return {name} * {name}2"))
    for call in engines.calls.values():
        assert_same(call(**{name: [1, 2]}), np.float32([2, 4]))


def test_a_sign_is_not_a_part_of_a_name():
    with pytest.raises(gl.CompileError, match=r"2:11: syntax error: unexpected character '\u00d7'"):
        gl.parse(main("x: f32", "return x\u00d7x"))


def test_inputs_as_people_save_them():
    with open("my x.NPY", "wb") as file:
        np.save(file, np.asfortranarray(X.astype(">f8")))
    assert run("a.graph", "-i", "x=my x.NPY", "-i", "k=3.0") == (X * 2).tolist()
    Path("all.JSON").write_text('{\r\n\t"x": [[NaN, 1]],\r\n\t"k": 3.0}', encoding="utf-8-sig")
    assert str(run("a.graph", "--inputs", "all.JSON")) == "[[nan, 2.0]]"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("", "input 'k' (i32) is missing"),
        ("-i k=1 -i z=1", "no input 'z'"),
        ("-i kk=1", "did you mean 'k'"),
        ("-i k=1.5", "input 'k' must be i32, but it holds 1.5"),
        ("-i k=1 -i x=[[1],[2,3]]", "input 'x' must be f32[M, N], but its rows differ in length"),
        ("-i k=1 -i x=cut.npy", "cannot read input 'x' from cut.npy: the file is cut short"),
        ("-i k=1 -i x=objects.npy", "input 'x' from objects.npy: it holds pickled objects"),
        ("--inputs objects.npz", "objects.npz: it holds pickled objects"),
        ("--inputs cut.npz", "cannot read cut.npz"),
    ],
)
def test_faulty_inputs(given, message):
    np.savez("x.npz", x=X)
    np.save("cut.npy", X)
    os.truncate("cut.npy", os.path.getsize("cut.npy") - 1)
    Path("cut.npz").write_bytes(Path("x.npz").read_bytes()[:-30])
    np.save("objects.npy", X.astype(object))
    np.savez("objects.npz", k=np.array(1, object))
    assert message in run("a.graph", "--inputs", "x.npz", *given.split(), status=1)


def test_a_number_that_does_not_fit_is_refused_however_it_is_passed():
    engines = Engines(main("x: f32", "return x"))
    engines.check_error(1e300, match="does not fit")
    engines.check(-np.inf, want=np.float32(-np.inf))


@contextmanager
def full_disk():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_an_output_is_written_whole_or_not_at_all():
    Path("out.npz").write_text("old")
    with full_disk():
        message = run("a.graph", "--random", "-o", "out.npz", status=1)
    assert "cannot write out.npz" in message
    assert Path("out.npz").read_text() == "old" and sorted(os.listdir()) == ["a.graph", "out.npz"]


def test_load_stays_in_the_folder(tmp_path):
    (inner := tmp_path / "model").mkdir()
    safetensors.numpy.save_file({"w": X}, "w")
    for name, target in {"link": "../w", "up": "..", "loop": "loop"}.items():
        (inner / name).symlink_to(target)
    os.mkfifo(inner / "pipe")
    for name in ("../w", tmp_path / "w", "link", "up/w", "loop", "pipe", ".", "a\\0"):
        with pytest.raises(gl.CompileError, match=r"outside the graph's folder|cannot read"):
            gl.parse(main("", f'return load("{name}", "w")'), folder=inner)


def test_names_and_messages_are_only_data():
    text = '{0.__class__} %s %n " \\ @free() {'
    source = f"graph malloc(free: f32[N], graphlang_entry: i64) {{ assert free[0] > 0, {text!r}; return free }}"
    for call in Engines(source).calls.values():
        with pytest.raises(gl.RunError) as caught:
            call([0], 1)
        assert caught.value.message == text


def test_the_cache_misses_for_other_rules_another_cpu_or_another_compiler(monkeypatch):
    Path("a.graph").write_text(main("", "return sin(arange(3.0))"))
    for factor in (2, 3):
        Path("a.rules").write_text(f"rule wrong(x) {{ sin(x) => x * {factor} }}")
        assert run("a.graph", "--rules", "a.rules") == [0, factor, 2 * factor]
    origin = gl.api.Origin.of_file("a.graph", None, ["a.rules"])
    assert gl.api.cached(origin, "cpu")
    for module, name, other in ((machine, "_features", lambda: "+other"), (cache, "fingerprint", lambda _: "other")):
        with monkeypatch.context() as patch:
            patch.setattr(module, name, other)
            assert gl.api.cached(origin, "cpu") is None


def test_every_file_in_the_cache_may_be_damaged(monkeypatch):
    monkeypatch.setenv("GRAPHLANG_CACHE", "cache")
    command = "-m", "graphlang", "run", "a.graph", "--random"
    first = finish(start(*command))
    for path in cache.folder().iterdir():
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 1
        path.write_bytes(content)
    assert finish(start(*command)) == first and first[::2] == (0, "")


def test_a_foreign_entry_a_shared_folder_and_a_full_disk_are_only_misses(monkeypatch):
    monkeypatch.setenv("GRAPHLANG_CACHE", "cache")
    mine, other, directory = cache.key(1), cache.key(2), cache.folder()
    assert directory.stat().st_mode & 0o777 == 0o700
    cache.put(other, "other")
    (directory / (mine + cache.SUFFIX)).write_bytes((directory / (other + cache.SUFFIX)).read_bytes())
    with full_disk():
        cache.put(other, bytes(1000))
    assert (cache.get(mine), cache.get(other), len(os.listdir(directory))) == (None, "other", 2)
    directory.chmod(0o777)
    assert cache.get(other) is None
    monkeypatch.setenv("GRAPHLANG_CACHE", "a.graph/cache")
    assert run("a.graph", "-i", "x=[[1]]", "-i", "k=1") == [[2]]


def test_concurrent_writers(monkeypatch):
    monkeypatch.setenv("GRAPHLANG_CACHE", "cache")

    def work(number):
        cache.put(cache.key(), bytes([number]) * 100_000)
        return len(set(cache.get(cache.key())))

    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(work, range(60))) == {1}
