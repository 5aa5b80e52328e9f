import json
import logging
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import quantkit as qk
from quantkit.npu import DriverCrashError, DriverError
from tests.openvx_networks import ADDS, REAL_A, REAL_B, SHAPE, add_network, edited, needs_driver, run_python

pytestmark = needs_driver


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    (path := tmp_path_factory.mktemp("network") / "add.nb").write_bytes(add_network())
    with qk.Network(path) as network:
        yield network


def worker_of(network):
    return network._worker._process.pid


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def resident_bytes(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.parametrize("name", ADDS)
def test_real_values_in_and_out(tmp_path, name):
    (path := tmp_path / "add.nb").write_bytes(add_network(name))
    with qk.Network(path) as network:
        model = qk.read_model(path)
        assert (network.inputs, network.outputs) == (model.inputs, model.outputs)
        (total,) = network.run(REAL_A, REAL_B)
    np.testing.assert_array_equal(total, REAL_A + REAL_B, strict=True)


def test_raw_codes_in_and_out(network):
    assert network.inputs[1].encoding == qk.Affine("uint8", 0.25, 100)
    (codes,) = network.run(np.full(SHAPE, 130, np.uint8), [101] * 24, raw=True)
    np.testing.assert_array_equal(codes, np.full(SHAPE, 125, np.uint8), strict=True)


def test_inputs_may_be_one_list_flat_or_without_the_batch_axis(network):
    (total,) = network.run([REAL_A.ravel().tolist(), REAL_B[0].astype(float)])
    np.testing.assert_array_equal(total, REAL_A + REAL_B)


@pytest.mark.parametrize(
    ("inputs", "options", "cause"),
    [
        ((REAL_A,), {}, "has 2 inputs, but 1 was given"),
        (
            (REAL_A, REAL_B.transpose(0, 3, 1, 2)),
            {},
            r"input 1: the values have shape \(1, 4, 2, 3\).*transpose",
        ),
        ((REAL_A.ravel()[1:], REAL_B), {}, r"input 0: the values have shape \(23,\)"),
        ((REAL_A, "b"), {}, "input 1: expected real numbers"),
        ((REAL_A, REAL_B), {"raw": True}, "input 0: .* is not a value of uint8"),
        ((np.zeros(24, np.int8),) * 2, {"raw": True}, "has type int8"),
    ],
)
def test_bad_inputs_are_refused(network, inputs, options, cause):
    with pytest.raises(qk.QuantkitError, match=cause):
        network.run(*inputs, **options)


def test_codes_passed_as_real_values_get_a_warning(network):
    with pytest.warns(qk.QuantkitWarning, match="pass raw=True"):
        network.run(np.full(SHAPE, 130, np.uint8), REAL_B)


def test_the_runtime_decides_ties(add_file):
    ties, zeros = np.full(SHAPE, -0.25), np.zeros(SHAPE)  # half a code below the zero point
    with qk.Network(add_file) as vnn, qk.Network(add_file, runtime="tflite") as tflite:
        assert (vnn.run(ties, zeros)[0] == 0).all()
        assert (tflite.run(ties, zeros)[0] == -0.5).all()


@pytest.mark.parametrize("side", ["input", "output"])
def test_per_channel_tensors_run_with_codes_only(tmp_path, side):
    (path := tmp_path / "net.nb").write_bytes(edited(add_network(), side, scheme=3))
    with qk.Network(path) as network:
        with pytest.raises(ValueError, match=f"{side} 0: .*per channel.*raw codes"):
            network.run(REAL_A, REAL_B)
        assert (network.run([130] * 24, [101] * 24, raw=True)[0] == 125).all()


@pytest.mark.parametrize(("kind", "dims", "name"), [(1, (4, 6), "image"), (2, (24,), "array")])
def test_images_and_arrays_are_cast(tmp_path, kind, dims, name):
    (path := tmp_path / "net.nb").write_bytes(edited(add_network(), "output", kind=kind, dims=dims))
    with qk.Network(path) as network:
        assert network.outputs[0].kind == name
        settings = Path(f"/proc/{worker_of(network)}/environ").read_bytes()
        assert (b"VIV_VX_ENABLE_NN_TRANSPOSE=0" in settings) == (name == "image")
        (codes,) = network.run(REAL_A, REAL_B)
    np.testing.assert_array_equal(codes, ((REAL_A + REAL_B) * 4 + 120).reshape(dims[::-1]), strict=True)


def test_networks_for_different_targets_work_side_by_side(network, tmp_path):
    generated = run_python(
        """
        import quantkit_openvx as vx
        from tests.openvx_networks import add_graph

        graph, a, b, out = add_graph(vx.Context(target=0x15))
        open(sys.argv[1], "wb").write(graph.generate([a, b], [out]))
        """,
        tmp_path / "other.nb",
    )
    assert generated.returncode == 0, generated.stderr
    with qk.Network(tmp_path / "other.nb") as other:
        assert (network.target, other.target) == (0xBA, 0x15)
        for each in network, other, network:
            np.testing.assert_array_equal(each.run(REAL_A, REAL_B)[0], REAL_A + REAL_B)


def test_an_unknown_target_is_named(add_file):
    add_file.write_bytes(add_network()[:8] + b"\xef\xbe\xad\xde" + add_network()[12:])
    with pytest.raises(DriverError, match=r"add\.nb: the emulator does not know target 0xDEADBEEF"):
        qk.Network(add_file)


def test_an_abort_is_an_exception_and_the_next_run_works(add_file):
    with qk.Network(add_file) as network:
        with pytest.raises(
            DriverCrashError, match=r"(?s)add\.nb: the driver aborted.*quantkit run .* vivante:0xBA"
        ):
            network.measure(
                REAL_A, REAL_B, loops=10**9, progress=lambda _: os.kill(worker_of(network), signal.SIGABRT)
            )
        np.testing.assert_array_equal(network.run(REAL_A, REAL_B)[0], REAL_A + REAL_B)

        network._worker.close()
        add_file.write_bytes(add_network("float32"))
        with pytest.raises(DriverError, match="it has changed"):
            network.run(REAL_A, REAL_B)


def test_an_interrupted_run_does_not_answer_the_next(add_file):
    def interrupt(*_):
        raise KeyboardInterrupt

    with qk.Network(add_file) as network:
        previous = signal.signal(signal.SIGALRM, interrupt)
        try:
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 0.1)
                network.measure([0] * 24, [0] * 24, raw=True, loops=10**9)
        finally:
            signal.signal(signal.SIGALRM, previous)
        np.testing.assert_array_equal(network.run(REAL_A, REAL_B)[0], REAL_A + REAL_B)


def test_threads_get_their_own_results(network):
    with ThreadPoolExecutor(4) as pool:
        totals = list(pool.map(lambda x: network.run([x] * 24, [0] * 24)[0].mean(), range(24)))
    assert totals == list(range(24))


def test_a_thousand_runs_do_not_grow_memory(network):
    # In a process of its own, and by what is allocated: what is resident moves as the system reclaims pages.
    script = f"""
    import os, re, numpy as np, quantkit as qk
    network = qk.Network({str(network.path)!r})
    x = np.ones(network.inputs[0].shape)
    for runs in 300, 1000:
        for _ in range(runs):
            network.run(x, x)
        for pid in os.getpid(), network._worker._process.pid:
            print(re.search(r"VmData:\\s*(\\d+)", open(f"/proc/{{pid}}/status").read())[1])
    """
    before, after = np.array(run_python(script).stdout.split(), int).reshape(2, 2)
    assert (after - before < 250).all()  # kB


def test_measure_times_each_loop(network):
    counts = []
    result = network.measure(REAL_A, REAL_B, loops=5, warmup=2, progress=counts.append)
    assert (len(result.seconds), sum(counts)) == (5, 7)
    assert min(result.seconds) > 0 and network.verify_seconds > 0
    assert resident_bytes(worker_of(network)) * 0.9 < result.peak_memory < 300e6
    np.testing.assert_array_equal(result.outputs[0], REAL_A + REAL_B)


def test_closing_or_dropping_ends_the_worker_and_removes_its_folder(add_file):
    closed, dropped = qk.Network(add_file), qk.Network(add_file)
    workers = [worker_of(closed), worker_of(dropped)]
    folders = [Path(f"/proc/{pid}/cwd").resolve() for pid in workers]
    closed.close()
    del dropped
    assert not any(map(is_running, workers)) and not any(map(Path.exists, folders))
    with pytest.raises(ValueError, match="is closed"):
        closed.run(REAL_A, REAL_B)


def test_a_busy_worker_dies_with_a_killed_parent(add_file, tmp_path):
    (script := tmp_path / "unguarded.py").write_text(
        "import quantkit as qk\n"
        "network = qk.Network('add.nb')\n"
        "print(network._worker._process.pid, flush=True)\n"
        "network.measure([0] * 24, [0] * 24, raw=True, loops=10**9)\n"
    )
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, cwd=tmp_path) as parent:
        worker = int(parent.stdout.readline())
        folder = Path(f"/proc/{worker}/cwd").resolve()
        parent.kill()
    deadline = time.monotonic() + 20
    while is_running(worker) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not is_running(worker) and not folder.exists()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["add.nb", "unguarded.py"]


def test_a_forked_child_gets_its_own_worker(add_file):
    result = run_python(
        """
        import os, quantkit as qk

        network = qk.Network(sys.argv[1])
        first = network._worker
        if child := os.fork():
            os.wait()
        print(network.run([130] * 24, [101] * 24, raw=True)[0].max(), network._worker is first)
        """,
        add_file,
    )
    assert (result.stdout, result.stderr) == ("125 False\n125 True\n", "")


def test_a_child_forked_during_another_threads_run_does_not_hang(add_file):
    result = run_python(
        """
        import os, signal, threading, time, warnings, quantkit as qk

        warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads
        network, inputs = qk.Network(sys.argv[1]), ([130] * 24, [101] * 24)
        driver = network._worker._process.pid
        os.kill(driver, signal.SIGSTOP)  # which keeps the thread inside `run`, waiting for its answer
        (thread := threading.Thread(target=lambda: network.run(*inputs, raw=True))).start()
        while network._lock.acquire(blocking=False):
            network._lock.release()
        time.sleep(0.1)
        if not os.fork():
            signal.alarm(30)
            print(network.run(*inputs, raw=True)[0].max(), flush=True)
            network.close()
            os._exit(0)
        print(os.wait()[1])
        os.kill(driver, signal.SIGCONT)
        thread.join()
        """,
        add_file,
    )
    assert (result.stdout, result.stderr) == ("125\n0\n", "")


def test_vnn_debug_logs_each_parameter(add_file, monkeypatch, caplog):
    monkeypatch.setenv("VNN_DEBUG", "1")
    try:
        qk.Network(add_file).close()
    finally:
        logging.getLogger("quantkit.npu").setLevel(logging.NOTSET)
    assert [message.split(",")[0] for message in caplog.messages] == ["input 0", "input 1", "output 0"]
    assert "Affine(scale=0.25, zero_point=120)" in caplog.messages[2]


def test_the_driver_agrees_with_the_recorded_networks(shared):
    expected = json.loads((shared / "networks/expected.json").read_text())
    for name, record in expected.items():
        with qk.Network(shared / "networks" / name) as network:
            for info, tensor in zip(
                network.inputs + network.outputs, record["inputs"] + record["outputs"], strict=True
            ):
                assert (info.name, list(info.shape), info.dtype) == (
                    tensor["name"],
                    tensor["shape"],
                    tensor["dtype"],
                )
                assert (info.scale, info.position) == (
                    tensor.get("scale"),
                    tensor.get("fixed_point_position"),
                )
            if name.startswith("add"):
                (codes,) = network.run(
                    *(
                        np.array(codes, np.uint16 if "float" in name else int)
                        for codes in record["run"]["input_codes"]
                    ),
                    raw=True,
                )
                codes = codes.view(np.uint16) if "float" in name else codes
                assert [codes.ravel().tolist()] == record["run"]["output_codes"]


def test_a_network_in_a_pipe_is_refused_by_name(add_file):
    reading, writing = os.pipe()
    with os.fdopen(writing, "wb") as pipe:
        pipe.write(add_file.read_bytes())
    with os.fdopen(reading, "rb"), pytest.raises(ValueError, match="from a pipe"):
        qk.Network(f"/dev/fd/{reading}")
