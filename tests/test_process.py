"""Threads, forks, signals, pickling and exit."""

import os
import pickle
import signal

import numpy as np
import pytest

import graphlang as gl
from engines import assert_same, main
from graphlang_runtime.cpu import machine, support
from processes import PRELUDE, finish, script, start


def test_threads_with_small_stacks_and_daemons_at_exit():
    assert (
        script("""
    f = gl.compile(gl.parse("graph main(a: f32[N, N]) { return a @ (a + 1), a.T, cumsum(a, 0), sort(a) }"))
    a = np.ones((800, 800), "f4")
    threading.stack_size(64 << 10)
    for _ in range(2):
        (thread := threading.Thread(target=lambda: print(f(a)[0][-1, -1]))).start()
        thread.join()
    endless = gl.compile(gl.parse("graph main(x: f32[N]) { while x[0] > 0 { x = x * x }; return x }"))
    threading.Thread(target=endless, args=[np.ones(300_000, "f4")], daemon=True).start()
    threading.Thread(target=lambda: [f(a) and 0 for _ in range(10**6)], daemon=True).start()
    kept = f(a)
    """).split()
        == ["1600.0"] * 2
    )


def test_idle_workers_sleep_and_memory_stays_flat():
    idle, growth = script("""
    f = gl.compile(gl.parse("graph main(x: f32[N], k: i64) { y = x[:k] * 2; return y, y[y > 0], x[k] }"))
    x, sizes = np.ones(300_000, "f4"), np.random.default_rng(0).integers(0, 500, 100_000).tolist()

    def calls(sizes):
        for number, size in enumerate(sizes):
            try:
                f(x, size * 500 if number % 200 == 0 else size if number % 50 else 10**6)
            except gl.RunError:
                pass
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    before, after = calls(sizes[:20_000]), calls(sizes)
    time.sleep(0.2)
    spent = time.process_time()
    time.sleep(0.3)
    print(time.process_time() - spent, after / before)
    """).split()
    assert float(idle) < 0.1 and float(growth) < 1.1


def test_a_fork_while_another_thread_compiles():
    assert script("""
    import warnings
    from graphlang_runtime.cpu import machine
    warnings.simplefilter("ignore", DeprecationWarning)
    graph, inside = gl.parse("graph main(x: f32) { return x + 1 }"), threading.Event()
    gl.compile(graph)

    def compiling():
        with machine.llvm_lock:
            inside.set()
            time.sleep(0.1)

    threading.Thread(target=compiling).start()
    inside.wait()
    if os.fork() == 0:
        signal.alarm(60)
        os._exit(int(gl.compile(graph)(6.0)))
    print(os.waitstatus_to_exitcode(os.wait()[1]))
    """).split() == ["7"]


def test_graphs_and_functions_go_to_another_process(tmp_path):
    (tmp_path / "a.rules").write_text("rule wrong(x) { sin(x) => x }")
    graph = gl.parse(main("x: f32[N]", "return sin(x)[1:]"))
    (tmp_path / "all").write_bytes(pickle.dumps([graph, gl.rewrite(graph, [tmp_path / "a.rules"]), gl.compile(graph)]))
    (tmp_path / "a.rules").unlink()
    assert script(f"""
    import pickle
    graph, low, function = pickle.load(open({str(tmp_path / "all")!r}, "rb"))
    print(*(f"{{y[0]:.2f}}" for y in (gl.evaluate(graph, [0, 2]), gl.evaluate(low, [0, 2]), function([0, 2]))))
    """).split() == ["0.91", "2.00", "0.91"]


def test_an_imported_graph_is_pickled(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.mlir").write_text("func.func @main(%x: tensor<f32>) -> tensor<f32> { return %x : tensor<f32> }")
    content = pickle.dumps(gl.load("m.mlir"))
    monkeypatch.chdir(tmp_path.parent)
    assert_same(gl.evaluate(pickle.loads(content), 2), np.float32(2))


def test_code_for_another_machine_is_not_unpickled(monkeypatch):
    content = pickle.dumps(gl.compile(gl.parse(main("x: f32", "return x"))))
    monkeypatch.setattr(machine, "_features", lambda: "+other")
    with pytest.raises(gl.GraphError, match="another kind of machine"):
        pickle.loads(content)


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/a/b", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ("0::/outside/the/container", {"cpu.max": "5000 100000"}, 1),
        (
            "2:cpuset:/\n1:cpu,cpuacct:/a",
            {"cpu,cpuacct/cpu.cfs_quota_us": "8", "cpu,cpuacct/cpu.cfs_period_us": "2"},
            4,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "2"}, support.MAX_THREADS),
        ("", {}, support.MAX_THREADS),
    ],
)
def test_a_containers_quota(groups, files, cores, tmp_path):
    for name, text in ({f"sys/fs/cgroup/{k}": v for k, v in files.items()} | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert support.cpu_quota(str(tmp_path)) == cores


def test_the_thread_count_is_the_least_limit(monkeypatch):
    for affinity, quota, variable in ((3, 8, "8"), (8, 3, ""), (8, 8, "3")):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _, count=affinity: range(count), raising=False)
        monkeypatch.setattr(support, "cpu_quota", lambda cores=quota: cores)
        monkeypatch.setenv("GRAPHLANG_THREADS", variable)
        assert support.thread_count() == 3


def test_a_closed_pipe_ends_quietly(tmp_path):
    (tmp_path / "a.graph").write_text(main("", "return arange(100000)"))
    process = start("-m", "graphlang", "run", "a.graph", "--json", cwd=tmp_path)
    process.stdout.close()
    with process.stderr:
        assert process.stderr.read() == "" and process.wait() == 1


def test_ctrl_c_stops_a_loop_of_kernels():
    waits = """
    signal.signal(signal.SIGINT, signal.default_int_handler)
    f = gl.compile(gl.parse("graph main(x: f32[N, N]) { while x[0, 0] == 0 { x = sort(x @ x) }; return x }"))
    try:
        threading.Timer(0.1, print, ["running"], {"flush": True}).start()
        f(np.zeros((100, 100), "f4"))
    except KeyboardInterrupt:
        print(f([[1]]))
    """
    process = start("-c", PRELUDE + waits)
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert finish(process) == (0, "[[1.]]\n", "")
