import gc
import os
import struct

import numpy as np
import pytest

import quantkit_openvx as vx
from tests.nb_files import nb_file
from tests.openvx_networks import ADDS, SHAPE, add_graph, add_network, edited, needs_driver, run_python

pytestmark = needs_driver

A = np.arange(120, 144, dtype=np.uint8).reshape(SHAPE)
B = np.arange(110, 86, -1, dtype=np.uint8).reshape(SHAPE)
SUM = 2 * (A.astype(int) - 128) + (B.astype(int) - 100) + 120


def imported(context, source):
    kernel = vx.Kernel(context, source)
    objects = [parameter.create(context) for parameter in kernel.parameters]
    graph = vx.Graph(context)
    return graph, graph.node(kernel, objects), *objects


def test_an_operator_runs_directly(context):
    graph, a, b, out = add_graph(context)
    a.write(A)
    b.write(B)
    graph.process()
    np.testing.assert_array_equal(out.read(), SUM)


def test_a_network_from_a_file_lists_its_parameters_and_runs(context, tmp_path):
    (path := tmp_path / "süm 1.nb").write_bytes(add_network())
    kernel = vx.Kernel(context, path)
    assert kernel.name == "süm 1"
    assert [parameter.direction for parameter in kernel.parameters] == ["input", "input", "output"]
    specs = [vx.Spec("tensor", SHAPE, "uint8", quantization) for quantization in ADDS["uint8"][1:]]
    assert [parameter.spec for parameter in kernel.inputs + kernel.outputs] == specs
    graph, _, a, b, out = imported(context, path)
    graph.verify()
    a.write(A)
    b.write(B)
    graph.process()
    np.testing.assert_array_equal(out.read(), SUM)


def test_a_network_from_memory_outlives_its_buffer_and_its_kernel(context):
    buffer = bytearray(add_network())
    graph, node, a, b, out = imported(context, buffer)
    buffer[:] = bytes(len(buffer))
    a.write(A)
    b.write(B)
    node.close()
    a.close()
    gc.collect()
    litter = [bytes(len(buffer)) + bytes([size]) for size in range(100)]
    graph.process()
    np.testing.assert_array_equal(out.read(), SUM)
    del litter


def test_a_parameter_can_be_bound_again(context):
    graph, node, a, b, out = imported(context, add_network())
    a.write(A)
    b.write(B)
    graph.process()
    other = vx.Tensor(context, SHAPE, "uint8", a.quantization)
    other.write(A + 1)
    node.bind(0, other)
    graph.process()
    np.testing.assert_array_equal(out.read(), SUM + 2)


@pytest.mark.parametrize(("kind", "dims", "shape", "compared"), [(2, (24,), (24,), 24), (3, (1,), (), 1)])
def test_arrays_and_scalars_are_parameters_too(context, kind, dims, shape, compared):
    graph, _, a, b, out = imported(context, edited(add_network(), "input", kind=kind, dims=dims))
    assert (type(a), a.shape) == ([None, vx.Image, vx.Array, vx.Scalar][kind], shape)
    a.write(A.ravel()[:compared])
    b.write(B)
    graph.process()
    np.testing.assert_array_equal(out.read().ravel()[:compared], SUM.ravel()[:compared])


def test_an_image_is_a_parameter_too():
    result = run_python(  # in a process of its own, as the driver needs the setting from the start
        """
        import quantkit_openvx as vx
        from tests.openvx.test_graph import A, B, SUM, add_network, edited, imported

        graph, _, a, b, out = imported(vx.Context(), edited(add_network(), "input", kind=1, dims=(4, 6)))
        assert (type(a), a.shape) == (vx.Image, (6, 4))
        a.write(A.ravel())
        b.write(B)
        graph.process()
        assert (out.read() == SUM).all()
        """,
        env=os.environ | {"VIV_VX_ENABLE_NN_TRANSPOSE": "0"},
    )
    assert (result.returncode, "Warning" in result.stderr) == (0, False), result.stderr


def test_binding_an_image_without_that_setting_is_warned_of(context):
    kernel = vx.Kernel(context, edited(add_network(), "input", kind=1, dims=(4, 6)))
    with pytest.warns(RuntimeWarning, match="VIV_VX_ENABLE_NN_TRANSPOSE=0"):
        vx.Graph(context).node(kernel).bind(0, kernel.inputs[0].create(context))


def test_objects_that_do_not_fit_are_refused(context):
    kernel = vx.Kernel(context, add_network())
    graph = vx.Graph(context)
    node, quantization = graph.node(kernel), kernel.inputs[0].spec.quantization
    for wrong in (
        vx.Tensor(context, SHAPE, "int16", quantization),  # the driver would run this one
        vx.Tensor(context, SHAPE[::-1], "uint8", quantization),
        vx.Tensor(context, SHAPE, "uint8", vx.Affine(1)),
        vx.Image(context, 4, 6),
    ):
        with pytest.raises(vx.UsageError, match="parameter 0 needs a uint8 tensor"):
            node.bind(0, wrong)
    with pytest.raises(vx.UsageError, match="from 0 to 2"):
        node.bind(3, kernel.outputs[0].create(context))
    with vx.Context() as other, pytest.raises(vx.UsageError, match="another context"):
        node.bind(0, kernel.inputs[0].create(other))
    with pytest.raises(vx.UsageError, match="nothing is bound to parameter 0"):
        graph.verify()


def test_inputs_must_be_written_in_full(context):
    graph, _, array, b, _ = imported(context, edited(add_network(), "input", kind=2, dims=(24,)))
    array.write(A.ravel())
    with pytest.raises(vx.UsageError, match="not been written in full: the uint8 tensor"):
        graph.process()
    b.write(B)
    array.write(A.ravel()[:5])
    with pytest.raises(vx.UsageError, match="not been written in full: the uint8 array"):
        graph.process()


@pytest.mark.parametrize("earlier", ["verify", "process", "generate", "import"])
def test_generating_is_refused_where_it_would_crash(context, earlier):
    graph, a, b, out = add_graph(context)
    a.write(A)
    b.write(B)
    if earlier == "generate":
        assert graph.generate([a, b], [out]) == add_network()
    elif earlier == "import":
        graph.node(vx.Kernel(context, add_network()))
    else:
        getattr(graph, earlier)()
    with pytest.raises(vx.UsageError, match="only from a new graph"):
        graph.generate([a, b], [out])


def test_generating_needs_the_graphs_own_inputs_and_outputs(context):
    graph, a, b, out = add_graph(context)
    for inputs, outputs in ([a], [out]), ([a, a], [out]), ([a, b], []), ([a, b], [a]), ([a, b], [out, out]):
        with pytest.raises(vx.UsageError, match="must list"):
            graph.generate(inputs, outputs)


@pytest.mark.parametrize("version", [None, 0x10002, 0x10007, 0x1001E])
def test_cut_networks_never_reach_the_driver(context, version):
    tensor = {"name": "x", "shape": SHAPE, "dtype": "uint8"}
    network = nb_file([tensor], [tensor], version=version) if version else add_network()
    for size in 4, 20, 100, 380, len(network) // 2, len(network) - 10, len(network) - 1:
        with pytest.raises(vx.UsageError, match="truncated"):
            vx.Kernel(context, network[:size])


def test_foreign_files_and_other_targets_are_explained(context):
    with pytest.raises(vx.UsageError, match="not a compiled network"):
        vx.Kernel(context, b"")
    with pytest.raises(vx.UsageError, match="compiled for target 0x15, and this process emulates 0xBA"):
        vx.Kernel(context, add_network()[:8] + b"\x15" + add_network()[9:])
    with pytest.raises(vx.DriverError, match="0x15 needs another process"):
        vx.Context(target=0x15)


def test_operators_broadcast_and_chain_but_do_not_loop(context):
    a, row, middle, out = (vx.Tensor(context, shape, "float16") for shape in [(2, 3), (3,), (2, 3), (2, 3)])
    graph = vx.Graph(context)
    with pytest.raises(vx.UsageError, match="do not broadcast"):
        graph.add(a, middle, row)
    graph.add(a, row, middle)
    graph.add(middle, row, out)
    a.write(range(6))
    row.write([10, 20, 30])
    graph.process()
    assert out.read().tolist() == [[20, 41, 62], [23, 44, 65]]
    graph.add(out, row, a)
    with pytest.raises(vx.UsageError, match="already read or written"):
        graph.process()


def test_a_networks_own_unusable_scale_does_not_stop_its_codes(context):
    network = add_network().replace(struct.pack("<fi", 0.25, 120), struct.pack("<fi", 0, 120), 1)
    graph, _, a, b, out = imported(context, network)
    assert out.quantization == vx.Affine(0, 120)
    a.write(A)
    b.write(B)
    graph.process()
    np.testing.assert_array_equal(out.read(), SUM)


@pytest.mark.parametrize(("file", "name"), [("x.nb", "x"), ("add.nb", "add"), (".nb", ".nb")])
def test_a_file_may_be_named_without_its_folder(context, tmp_path, monkeypatch, file, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / file).write_bytes(add_network())
    assert vx.Kernel(context, file).name == name
