"""Damages small valid files of each format, and sees that nothing but a GraphError comes of reading and using them.

PYTHONPATH=tests python -m fuzz 100000
"""

import collections
import contextlib
import io
import json
import random
import re
import resource
import signal
import sys
import tempfile
import traceback
from pathlib import Path

import numpy as np
import onnx
import safetensors.numpy

import graphlang as gl
from graphlang.cli import arrays
from graphlang.dims import Evaluation
from graphlang.frontend.module import OPS

NUMBERS = [0, 1, -1, 2, 3, -2, 7, 64, 2**31, 2**56 + 1, 2**63 - 1, -(2**63)]
WORDS = ["None", "True", "nan", "1.5", "1j", "[]", "()", "[[1]]", "...", '"a"', "bool", "u64", "c64", "bf16", "é", "\0"]
TOKEN = re.compile(r'"[^"\n]*"|[%@]?[^\W\d]\w*|-?\d+|\s+|.', re.DOTALL)
HANG_SECONDS = 20

GRAPHS = [
    f"graph main(x: f32[N, 2], i: i64[K], k: i32) {{\n {body} }}"
    for body in (
        "return x[i, ::-1][:k, None], x[x > 0]",
        "x[i] += 1.5; y: f32[M] = x[:, 0]; return y[-1:] * M",
        "for j in range(1, N, 2) { x = concat([x, x[j:]], axis=0) }\n return x",
        "while k < 3 { k += 1 }\n if k > N and x.ndim == 2 { x = -x } else { assert k, 'no' }\n return x",
        "return h(x, n=2) }\n graph h(a: f32[A, B], n=1) -> f32[B] where A >= n { return sum(a, 0) ** n",
        "return pad(x, [[1, 0], [0, k]]).reshape(-1, 1), roll(x, k, 0)",
        'return einsum("ab,cb->ac", x, x), band_part(x, k, -1, fill=0)',
        "v, j = top_k(x, 1, axis=-1); return take(v, i, axis=0, mode='clip'), one_hot(j, 3, f16)",
        "return strided_slice(x, [0, 1], [k, 2], [1, 1], shrink_axis_mask=2), full([2, N], 1 << 3, u8)",
        "return gather(x, i, offset_dims=[1], collapsed_slice_dims=[0], start_index_map=[0], index_vector_dim=1, "
        "slice_sizes=[1, 2])",
        'return where(i > 0, arange(K), [1] * 1), load("w.safetensors", "x").T',
        "return clip(x, 0, 1), softmax(x, -1), repeat(x, 2, 0), split(x, 2, 1)[0], tile(x, (1, 2))",
    )
]
RULES = [
    "rule r(x: any[N, ...], k) where k >= N or k < 0 { x[:k] => x }",
    "rule r(x: float[...], a) { y = -x; sum(y * a, axis=0) => -sum(x * a, 0) }",
    "graph h(a, b=1) { return a + b }\nrule r(x, i: int[K]) where K > 0 { h(x)[i] => h(x[i]) }",
    "rule r(x, i, v) { x[i] = v; x[i] => v }",
]
REWRITTEN = "graph main(x: f32[N], i: i64[2]) { return x[:N + 1], sum(-x * 2, axis=0), (x + 1)[i] }"
MLIR = [
    "func.func @main(%x: tensor<?x2xf32>, %i: tensor<i32>) -> tensor<?x2xf32> {\n"
    f"{body}\nreturn %y : tensor<?x2xf32>\n}}"
    for body in (
        "%y = stablehlo.add %x, %x : tensor<?x2xf32>",
        "%c = stablehlo.constant dense<[[1.0, 2.0], [0x7F800000, -4.0]]> : tensor<2x2xf32>\n"
        "%y = stablehlo.dot_general %x, %c, contracting_dims = [1] x [0] : "
        "(tensor<?x2xf32>, tensor<2x2xf32>) -> tensor<?x2xf32>",
        '%c = stablehlo.constant dense<"0x0000803F"> : tensor<f32>\n'
        "%y = stablehlo.pad %x, %c, low = [1, 0], high = [0, 0], interior = [1, 0] : "
        "(tensor<?x2xf32>, tensor<f32>) -> tensor<?x2xf32>",
        "%y = stablehlo.dynamic_slice %x, %i, %i, sizes = [1, 2] : "
        "(tensor<?x2xf32>, tensor<i32>, tensor<i32>) -> tensor<1x2xf32>",
        '%y = "stablehlo.gather"(%x, %i) {dimension_numbers = #stablehlo.gather<offset_dims = [0, 1], '
        "start_index_map = [0], index_vector_dim = 0>, slice_sizes = array<i64: 1, 2>} : "
        "(tensor<?x2xf32>, tensor<i32>) -> tensor<1x2xf32>",
        '%y = "stablehlo.sort"(%x) ({ ^bb0(%a: tensor<f32>, %b: tensor<f32>):\n'
        "%c = stablehlo.compare LT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>\n"
        "stablehlo.return %c : tensor<i1> }) {dimension = 1 : i64} : (tensor<?x2xf32>) -> tensor<?x2xf32>",
        '%y = "stablehlo.case"(%i) ({ stablehlo.return %x : tensor<?x2xf32> }, {\n'
        "%r = stablehlo.reverse %x, dims = [0] : tensor<?x2xf32>\n"
        "stablehlo.return %r : tensor<?x2xf32> }) : (tensor<i32>) -> tensor<?x2xf32>",
    )
]
ONNX = [
    f'<ir_version: 10, opset_import: ["": 21]> m (float[N, 2] x, int64[K] i) => (y) <int64[1] k = {{1}}> {{ {body} }}'
    for body in (
        "h = Gemm<transB = 1, alpha = 2.0>(x, x)\n y = Elu(h)",
        "g = Gather<axis = 0>(x, i)\n y, j = TopK<axis = 1>(g, k)",
        "s = Shape(x)\n c = Concat<axis = 0>(s, k)\n y = Reshape(x, c)",
        "t = Transpose<perm = [1, 0]>(x)\n s = Slice(t, k, k, k)\n y = ReduceSum<keepdims = 0>(s, k)",
        "c = Constant<value = bool {1}>()\n y = If<then_branch = a () => (p) { p = Neg(x) }, "
        "else_branch = b () => (q) { q = Softmax<axis = 1>(x) }>(c)",
        "n = Squeeze(k)\n y = Loop<body = b (int64 t, bool c, float[N, 2] v) => (c, w) { w = Add(v, v) }>(n, , x)",
    )
]
ONNX_OPS = sorted({schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain})
X = np.arange(4, dtype="f4").reshape(2, 2)


def damaged_text(rng, seeds, words=()):
    tokens = TOKEN.findall(rng.choice(seeds))
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        place = rng.choice([k for k, token in enumerate(tokens) if not token.isspace()])
        if rng.random() < 0.7:  # a word or number for another, which gets past the parser more often
            place = rng.choice([k for k, token in enumerate(tokens) if token[-1:].isalnum()])
        others, old = TOKEN.findall(rng.choice(seeds)), tokens[place]
        alike = [token for token in others if token[0].isalpha() == old[:1].isalpha() and not token.isspace()]
        pools = [NUMBERS, NUMBERS, WORDS, alike, alike, others, ["", old * 2]]
        tokens[place] = str(
            rng.choice(words if words and old in words and rng.random() < 0.8 else rng.choice(pools) or [""])
        )
    return "".join(tokens).encode()


def any_call(rng):
    """Of any op, with operands that may or may not suit it."""
    name = rng.choice(sorted(OPS))
    pools = [["x"], ["x", "i", "k", "N", "x > 0", "x.shape", "[k, 1]", "[0, -1]", "x[:0]"], NUMBERS[:4], NUMBERS, WORDS]
    operands = [rng.choice(rng.choice(pools)) for _ in range(rng.choice([0, 0, 1, 1, 2, 3]))]
    call = f"{name}({', '.join(map(str, [rng.choice(rng.choice(pools[:2] * 3 + pools)), *operands]))})"
    return f"graph main(x: f32[N, 2], i: i64[K], k: i64) {{ return {call} }}".encode()


def damaged_bytes(rng, content):
    data = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 4])):
        place = rng.randrange(len(data))
        data[place : place + rng.choice([0, 1, 1, 1, 1, 4])] = [rng.choice([rng.randrange(256), *b"09-,(\0\xff"])]
    return bytes(data[: rng.randrange(len(data))] if rng.random() < 0.05 else data)


def damaged_model(rng):
    model = onnx.parser.parse_model(rng.choice(ONNX))
    if rng.random() < 0.4:
        return damaged_bytes(rng, model.SerializeToString())
    for _ in range(rng.choice([1, 2])):
        node, number = rng.choice(model.graph.node), rng.choice(NUMBERS)
        match rng.randrange(7):
            case 0 | 1:
                node.op_type = rng.choice(ONNX_OPS)
                del node.attribute[: rng.choice([0, 9])]
            case 2:
                node.input[rng.randrange(len(node.input) + 1) :] = rng.choices(["x", "i", "k", ""], k=rng.randrange(3))
            case 3:
                model.graph.initializer[0].int64_data[0] = number
            case 4:
                model.opset_import[0].version = rng.randrange(25)
            case 5:
                rng.choice(model.graph.input).type.tensor_type.elem_type = rng.randrange(18)
            case _:
                for attribute in node.attribute:
                    attribute.i, attribute.ints[:1] = number, [number]
    return model.SerializeToString()


def saved(save, *args, **named):
    save(file := io.BytesIO(), *args, **named)
    return file.getvalue()


ARRAYS = [
    (".npy", saved(np.save, X)),
    (".npz", saved(np.savez, x=X)),
    (".npz", saved(np.savez_compressed, x=X)),
    (".safetensors", safetensors.numpy.save({"x": X})),
    (".json", json.dumps({"x": X.tolist()}).encode()),
]


class Late(BaseException):
    pass


@contextlib.contextmanager
def deadline(seconds):
    """Of processor time."""

    def late(*_):
        raise Late

    signal.signal(signal.SIGPROF, late)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def use(graph, rng):
    """A damaged graph may well be valid and endless, so running it is cut short."""
    str(graph)
    if rng.random() < 0.3:
        (gl.compile if rng.random() < 0.05 else gl.rewrite)(graph)
    size = Evaluation(dict.fromkeys(graph.symbols.values(), 2))
    inputs = [np.ones([min(max(size(dim), 0), 3) for dim in x.dims], x.dtype.numpy) for x in graph.inputs]
    with contextlib.suppress(Late), deadline(0.05):
        gl.evaluate(graph, *inputs)


class Fuzzer:
    def __init__(self, folder):
        self.folder, self.rewritten = Path(folder), gl.parse(REWRITTEN)
        self.takes = [gl.compile(gl.parse(f"graph main(x: {dtype}[M, N]) {{ return x }}")) for dtype in ("f32", "f16")]
        (self.folder / "w.safetensors").write_bytes(safetensors.numpy.save({"x": X}))

    def make(self, rng):
        """A suffix, and the content."""
        match rng.randrange(10):
            case 0 | 1 | 2:
                return ".graph", any_call(rng) if rng.random() < 0.5 else damaged_text(rng, GRAPHS, sorted(OPS))
            case 3:
                return ".rules", damaged_text(rng, RULES, sorted(OPS))
            case 4 | 5:
                return ".mlir", damaged_text(rng, MLIR)
            case 6 | 7:
                return ".onnx", damaged_model(rng)
        suffix, content = rng.choice(ARRAYS)
        as_text = suffix == ".json" and rng.random() < 0.7
        return suffix, damaged_text(rng, [content.decode()]) if as_text else damaged_bytes(rng, content)

    def read(self, path, rng):
        if path.suffix == ".rules":
            gl.rewrite(self.rewritten, [path])
        elif path.suffix in (".graph", ".mlir", ".onnx"):
            use(gl.load(path), rng)
        elif path.suffix == ".npy":
            rng.choice(self.takes)(arrays.read_value("x", str(path)))
        elif path.suffix == ".safetensors" and rng.random() < 0.5:
            gl.parse(f'graph main() {{ return load("{path.name}", "x") }}', self.folder)
        else:
            rng.choice(self.takes)(**arrays.read_bundle(path))

    def run(self, seeds):
        """The count of each suffix and outcome, and a report for each place that let another exception out."""
        counts, faults = collections.Counter(), {}
        for seed in seeds:
            suffix, content = self.make(rng := random.Random(seed))
            (path := self.folder / f"damaged{suffix}").write_bytes(content)
            try:
                try:
                    with deadline(HANG_SECONDS):
                        self.read(path, rng)
                    outcome = "accepted"
                except gl.GraphError as error:
                    outcome = error.render() and "refused"
            except (Exception, Late) as error:
                outcome, place = "faulty", traceback.extract_tb(error.__traceback__)[-1]
                report = f"seed {seed}: {content!r}\n{traceback.format_exc(-3, chain=False)}"
                faults.setdefault((type(error), place.filename, place.lineno), report)
            path.unlink()
            counts[suffix, outcome] += 1
        return counts, list(faults.values())


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
    with tempfile.TemporaryDirectory() as scratch:
        counts, faults = Fuzzer(scratch).run(range(*map(int, sys.argv[1:])))
    print(*faults, *(f"{count:7} {' '.join(kind)}" for kind, count in sorted(counts.items())), sep="\n")
    sys.exit(bool(faults))
