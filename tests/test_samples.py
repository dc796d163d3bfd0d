"""Each sample against plain NumPy, on every engine. The test of `name.graph` is `test_name`."""

import functools
import itertools
import re
import runpy
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from safetensors.numpy import load_file, save_file

from engines import Engines, assert_same
from graphlang.cli import main

SAMPLES = Path(__file__).parent.parent / "samples"
GRAPHS = {path.stem: path for path in sorted(SAMPLES.rglob("*.graph"))}
CLOSE = {"rtol": 1e-4, "atol": 1e-4}
MINILM = "sentence-transformers/all-MiniLM-L6-v2"

# Samples that leave something to run time, and what.
REQUIREMENTS = {
    "window": "the step may be zero",
    "decoder": "the first trip is longer than the rest, so the carried sizes have no closed form",
}
# Inputs that --random cannot make up, since they must agree with the others.
GIVEN = {"ragged_mean": ["--dim", "N=3", "-i", "lengths=[2, 0, 1]"]}


@functools.cache
def engines(path):
    return Engines(path.read_text(), folder=path.parent)


def graphlang(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def small_gpt2(tmp_path_factory):
    """A folder with the decoder and random weights in the layout of GPT-2. With 11 layers, h.10 must follow h.9."""
    folder, rng, d = tmp_path_factory.mktemp("gpt2"), np.random.default_rng(0), 24
    layer = {"ln_1": (d,), "attn.c_attn": (d, 3 * d), "attn.c_proj": (d, d)}
    layer |= {"ln_2": (d,), "mlp.c_fc": (d, 4 * d), "mlp.c_proj": (4 * d, d)}
    shapes = {f"h.{i}.{name}": shape for i in range(11) for name, shape in layer.items()} | {"ln_f": (d,)}
    weights = {"wte.weight": normal(rng, 5000, d), "wpe.weight": normal(rng, 1024, d)}
    for name, shape in shapes.items():
        weights[f"{name}.weight"] = normal(rng, *shape) * (1 if len(shape) == 1 else shape[0] ** -0.5)
        weights[f"{name}.bias"] = normal(rng, shape[-1]) / 10
    save_file(weights, folder / "model.safetensors")
    shutil.copy(GRAPHS["decoder"], folder)
    return folder


@pytest.fixture(scope="module")
def minilm(tmp_path_factory):
    """A copy of samples/minilm with the published weights, which come through the hub's cache."""
    hub = pytest.importorskip("huggingface_hub")
    weights = hub.try_to_load_from_cache(MINILM, "model.safetensors")
    try:
        weights = weights if isinstance(weights, str) else hub.hf_hub_download(MINILM, "model.safetensors")
    except Exception as error:  # the type depends on the hub's HTTP client
        pytest.skip(f"cannot download {MINILM}: {error}")
    folder = tmp_path_factory.mktemp("minilm")
    for path in (GRAPHS["embeddings"], SAMPLES / "minilm" / "run.py", weights):
        shutil.copy(path, folder)
    return folder


@pytest.fixture(params=GRAPHS)
def sample(request):
    """Each sample, beside its weights if it has any."""
    path, weights = GRAPHS[request.param], {"decoder": "small_gpt2", "embeddings": "minilm"}.get(request.param)
    return request.getfixturevalue(weights) / path.name if weights else path


def test_every_sample_is_tested_and_listed():
    paths = list(SAMPLES.rglob("*.graph"))
    assert len(paths) == len(GRAPHS), "two samples have one name"
    for path in paths:
        assert f"test_{path.stem}" in globals()
        assert f"({path.relative_to(SAMPLES).as_posix()})" in (SAMPLES / "README.md").read_text()


def test_shapes_are_proved(sample):
    result = graphlang("check", "--strict", sample)
    assert result.exit_code == 0 or (sample.stem in REQUIREMENTS and "--strict allows no" in result.output)
    assert "warning" not in result.output


def test_random_inputs(sample):
    result = graphlang("run", sample, "--random", *GIVEN.get(sample.stem, []))
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize("sample", [name for name in GRAPHS if name != "embeddings"], indirect=True)
def test_command_in_the_comment(sample):
    (line,) = re.findall(r"^# +graphlang (.*)", sample.read_text(), re.MULTILINE)
    command, path, *options = shlex.split(line)
    assert SAMPLES.parent / path == GRAPHS[sample.stem]
    result = graphlang(command, sample, *options)
    assert result.exit_code == 0, result.output


def layer_norm(h, epsilon=1e-5):
    return (h - h.mean(-1, keepdims=True)) / np.sqrt(h.var(-1, keepdims=True) + epsilon)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


@pytest.mark.parametrize(("v", "d", "b", "t"), [(0, 3, 0, 2), (5, 3, 2, 0), (1, 1, 1, 1), (50, 37, 3, 9)])
def test_embed(rng, v, d, b, t):
    table, pos, ids = normal(rng, v, d), normal(rng, 9, d), rng.integers(v, size=(b, t))
    engines(GRAPHS["embed"]).check(table, pos, ids, want=layer_norm(table[ids] + pos[:t]), **CLOSE)


@pytest.mark.parametrize("n", [0, 1, 7])
def test_window(rng, n):
    x = normal(rng, n)
    for begin, end, step in itertools.product([-9, -2, 0, 3, 9], [-9, -1, 0, 5, 9], [-2, -1, 1, 3]):
        engines(GRAPHS["window"]).check(x, begin, end, step, want=x[begin:end:step])
    engines(GRAPHS["window"]).check_error(x, 0, 1, 0, match="step")


@pytest.mark.parametrize(
    ("v", "d", "b", "n"), [(0, 3, 2, 0), (5, 0, 2, 3), (5, 3, 0, 2), (1, 1, 1, 1), (50, 37, 5, 19)]
)
def test_embedding_bag(rng, v, d, b, n):
    table, ids, weights = normal(rng, v, d), rng.integers(v, size=(b, n)), normal(rng, b, n)
    want = np.einsum("bl,bld->bd", weights, table[ids])
    engines(GRAPHS["embedding_bag"]).check(table, ids, weights, want=want, **CLOSE)


@pytest.mark.parametrize(
    ("b", "h", "w", "c", "k", "width"),
    [(0, 2, 3, 2, 2, 1), (2, 2, 3, 2, 0, 1), (2, 1, 0, 2, 2, 0), (1, 1, 1, 1, 1, 1), (3, 5, 9, 3, 7, 4)],
)
def test_gather(rng, b, h, w, c, k, width):
    images, starts = normal(rng, b, h, w, c), rng.integers(-2, 11, (b, k, 2))
    want = np.empty((b, k, width, c), np.float32)
    for i, j in np.ndindex(b, k):
        row, column = np.clip(starts[i, j], 0, [h - 1, w - width])
        want[i, j] = images[i, row, column : column + width]
    engines(GRAPHS["gather"]).check(images, starts, width, want=want)


@pytest.mark.parametrize("shape", [(0, 2, 2), (2, 0, 3), (2, 3, 0), (1, 1, 1), (2, 5, 19), (2, 19, 5)])
def test_band(rng, shape):
    x = normal(rng, *shape)
    for lower, upper in itertools.product([-1, 0, 2, 30], repeat=2):
        want = x if lower < 0 else np.triu(x, -lower)
        engines(GRAPHS["band"]).check(x, lower, upper, want=want if upper < 0 else np.tril(want, upper))


def next_token(weights, tokens):
    """GPT-2 on the whole sequence, with no cache."""

    def dense(x, name):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def norm(x, name):
        return layer_norm(x) * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    t = len(tokens)
    h = weights["wte.weight"][tokens].astype(float) + weights["wpe.weight"][:t]
    for i in range(sum(name.endswith("ln_1.bias") for name in weights)):
        q, k, v = dense(norm(h, f"h.{i}.ln_1"), f"h.{i}.attn.c_attn").reshape(t, 3, 12, -1).swapaxes(0, 1)
        scores = np.where(np.tri(t), np.einsum("ihd,jhd->hij", q, k) / np.sqrt(q.shape[-1]), -np.inf)
        h += dense(np.einsum("hij,jhd->ihd", softmax(scores), v).reshape(h.shape), f"h.{i}.attn.c_proj")
        x = dense(norm(h, f"h.{i}.ln_2"), f"h.{i}.mlp.c_fc")
        h += dense(x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))), f"h.{i}.mlp.c_proj")
    return np.argmax(weights["wte.weight"] @ norm(h[-1], "ln_f"))


@pytest.mark.parametrize(("t", "steps"), [(1, 0), (1, 1), (1, 6), (5, 12)])
def test_decoder(rng, small_gpt2, t, steps):
    weights, tokens = load_file(small_gpt2 / "model.safetensors"), rng.integers(5000, size=t)
    for _ in range(steps):
        tokens = np.append(tokens, next_token(weights, tokens))
    engines(small_gpt2 / "decoder.graph").check(tokens[:t], steps, want=tokens[t:])


@pytest.mark.parametrize(("h", "t", "d", "e"), [(0, 3, 2, 2), (2, 0, 2, 2), (2, 3, 2, 0), (1, 1, 1, 1), (3, 21, 17, 5)])
def test_sliding_attention(rng, h, t, d, e):
    q, k, v = normal(rng, h, t, d), normal(rng, h, t, d), normal(rng, h, t, e)
    for window in (1, 4, 50):
        want = np.empty_like(v)
        for head, i in np.ndindex(h, t):
            seen = slice(max(0, i + 1 - window), i + 1)
            want[head, i] = softmax(k[head, seen] @ q[head, i] / np.sqrt(d)) @ v[head, seen]
        engines(GRAPHS["sliding_attention"]).check(q, k, v, window, want=want, **CLOSE)


@pytest.mark.parametrize("n", [0, 1, 2, 40])
def test_nms(rng, n):
    corners = rng.integers(8, size=(n, 2))
    boxes = np.hstack([corners, corners + rng.integers(1, 8, (n, 2))])
    cells = [set(itertools.product(range(x1, x2), range(y1, y2))) for x1, y1, x2, y2 in boxes]
    scores = rng.integers(20, size=n).astype(np.float32)
    for threshold in (0, 0.25, 1):
        kept = []
        for i in sorted(range(n), key=lambda i: -scores[i]):
            if all(len(cells[i] & cells[j]) <= threshold * len(cells[i] | cells[j]) for j in kept):
                kept.append(i)
        engines(GRAPHS["nms"]).check(boxes.astype(np.float32), scores, threshold, want=np.array(kept, np.int64))


@pytest.mark.parametrize(("t", "s"), [(1, 1), (1, 4), (5, 1), (7, 3), (3, 19)])
def test_viterbi(rng, t, s):
    start, transition, emission = normal(rng, s), normal(rng, s, s), normal(rng, t, s)
    paths = np.array(list(np.ndindex((s,) * t)))
    scores = start[paths[:, 0]] + transition[paths[:, :-1], paths[:, 1:]].sum(1) + emission[range(t), paths].sum(1)
    engines(GRAPHS["viterbi"]).check(start, transition, emission, want=(paths[scores.argmax()], scores.max()), **CLOSE)


@pytest.mark.parametrize(("t", "d", "e", "f"), [(0, 3, 2, 4), (3, 2, 3, 0), (1, 1, 2, 1), (2, 5, 8, 3), (33, 17, 4, 9)])
def test_moe(rng, t, d, e, f):
    x, router, up, down = normal(rng, t, d), normal(rng, d, e), normal(rng, e, d, f), normal(rng, e, f, d)
    want = np.zeros_like(x)
    for i, logits in enumerate(x @ router):
        best = np.argsort(-logits)[:2]
        for expert, gate in zip(best, softmax(logits[best])):
            want[i] += gate * np.maximum(x[i] @ up[expert], 0) @ down[expert]
    engines(GRAPHS["moe"]).check(x, router, up, down, want=want, **CLOSE)


@pytest.mark.parametrize("d", [0, 1, 19])
@pytest.mark.parametrize("lengths", [[], [0], [1], [0, 3, 0, 0, 20, 1, 0]], ids=str)
def test_ragged_mean(rng, lengths, d):
    rows, want = [normal(rng, n, d) for n in lengths], np.zeros((len(lengths), d), np.float32)
    for i in np.flatnonzero(lengths):
        want[i] = rows[i].mean(0)
    values = np.concatenate([normal(rng, 0, d), *rows])
    engines(GRAPHS["ragged_mean"]).check(values, np.array(lengths, np.int64), want=want, **CLOSE)


@pytest.mark.parametrize("lengths", [[1, 1], [2, 2], [4, -1]], ids=str)
def test_ragged_mean_refuses_wrong_lengths(rng, lengths):
    engines(GRAPHS["ragged_mean"]).check_error(normal(rng, 3, 2), lengths, match="must divide up the rows")


@pytest.mark.parametrize(
    ("n", "d", "e", "r"), [(0, 3, 0, 1), (4, 3, 0, 2), (4, 3, 5, 0), (1, 1, 1, 1), (13, 17, 60, 3)]
)
def test_message_passing(rng, n, d, e, r):
    h, edges = normal(rng, n, d), rng.integers(n, size=(2, e))
    own, other = normal(rng, 2, r, d, d) / d**0.5
    adjacency, want = np.zeros((n, n), np.float32), h
    for source, target in edges.T:
        adjacency[target, source] += 1
    adjacency /= np.maximum(adjacency.sum(1, keepdims=True), 1)
    for i in range(r):
        want = np.maximum(want @ own[i] + adjacency @ want @ other[i], 0)
    engines(GRAPHS["message_passing"]).check(h, edges, own, other, want=want, **CLOSE)


def minilm_embeddings(folder, ids, types):
    weights = {name.removeprefix("embeddings."): w for name, w in load_file(folder / "model.safetensors").items()}
    h = weights["word_embeddings.weight"][ids] + weights["token_type_embeddings.weight"][types]
    h += weights["position_embeddings.weight"][: h.shape[1]]
    return layer_norm(h, 1e-12) * weights["LayerNorm.weight"] + weights["LayerNorm.bias"]


@pytest.mark.parametrize("shape", [(0, 3), (2, 0), (1, 1), (3, 17), (1, 512)])
def test_embeddings(rng, minilm, shape):
    ids, types = rng.integers(30522, size=shape), rng.integers(2, size=shape)
    engines(minilm / "embeddings.graph").check(ids, types, want=minilm_embeddings(minilm, ids, types), **CLOSE)


def test_minilm_script(minilm, monkeypatch, capsys):
    downloads = []
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *names, local_dir: downloads.append(local_dir))
    embed = runpy.run_path(str(minilm / "run.py"))["embed"]
    assert downloads == [minilm] and capsys.readouterr().out.startswith("[[[")
    assert_same(embed([[101, 102]], [[0, 1]]), minilm_embeddings(minilm, [[101, 102]], [[0, 1]]), **CLOSE)
