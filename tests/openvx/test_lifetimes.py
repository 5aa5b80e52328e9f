"""What could crash runs in another process, so that a fault fails one test."""

import copy

import pytest

import quantkit_openvx as vx
from tests.openvx_networks import add_network, needs_driver, run_python

pytestmark = needs_driver


@pytest.fixture
def network(tmp_path):
    (path := tmp_path / "add.nb").write_bytes(add_network())
    return path


def test_no_order_of_closing_collecting_and_using_crashes(network):
    result = run_python(
        """
        import gc, random
        import quantkit_openvx as vx

        def build():
            context = vx.Context()
            kernel = vx.Kernel(context, open(sys.argv[1], "rb").read())
            tensors = [parameter.create(context) for parameter in kernel.parameters]
            image = vx.Image(context, 2, 2)
            image.write([1, 2, 3, 4])
            for tensor in tensors:
                tensor.write([100] * 24)
            graph = vx.Graph(context)
            others = image.region(0, 0, 1, 1), vx.Array(context, 2, "int8"), vx.Scalar(context, "int8", 1)
            return [context, kernel, graph, graph.node(kernel, tensors), *tensors, image, *others]

        def use(item):
            try:
                if isinstance(item, vx.Graph):
                    item.process()
                elif isinstance(item, vx.Data):
                    item.read()
                elif isinstance(item, vx.Context):
                    item.implementation
                else:
                    return
            except vx.UsageError as error:
                assert item.closed and "is closed" in str(error)
            else:
                assert not item.closed

        random.seed(1)
        gc.freeze()
        for _ in range(40):
            objects = build()
            random.shuffle(objects)
            while objects:
                fate = random.choice(["close", "drop", "cycle"])
                if fate == "close":
                    objects[-1].close()
                    objects[-1].close()
                elif fate == "cycle":
                    objects[-1].itself = objects[-1]
                list(map(use, objects))
                objects.pop()
                gc.collect()
        assert not any(isinstance(item, vx.Context) for item in gc.get_objects())
        left_open = build()
        print("survived")
        """,
        network,
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, "survived\n", "")


def test_closing_from_another_thread_waits_for_the_run(network):
    result = run_python(
        """
        import threading
        import quantkit_openvx as vx

        for _ in range(10):
            context = vx.Context()
            kernel, graph = vx.Kernel(context, sys.argv[1]), vx.Graph(context)
            tensors = [parameter.create(context) for parameter in kernel.parameters]
            graph.node(kernel, tensors)
            for tensor in tensors:
                tensor.write([1] * 24)
            threading.Timer(0.005, context.close).start()
            try:
                while True:
                    graph.process()
            except vx.UsageError as error:
                print(error)
        """,
        network,
    )
    assert (result.returncode, result.stdout) == (0, "this Graph is closed\n" * 10)


def test_a_forked_child_is_told_and_leaves_its_parent_alone():
    result = run_python(
        """
        import os
        import quantkit_openvx as vx

        scalar = vx.Scalar(context := vx.Context(), "int32", 7)
        if os.fork() == 0:
            try:
                scalar.read()
            except vx.UsageError as error:
                print(error)
            context.close()
            sys.exit()
        print(os.wait()[1], scalar.read())
        """
    )
    assert "does not survive a fork" in result.stdout
    assert result.stdout.endswith("\n0 7\n")


def test_a_handle_cannot_be_duplicated_or_mistaken(context):
    scalar = vx.Scalar(context, "int8", 1)
    with pytest.raises(vx.UsageError, match="cannot be copied"):
        copy.copy(scalar)
    with pytest.raises(vx.UsageError, match="expected an OpenVX Context, not Scalar"):
        vx.Graph(scalar)
    with pytest.raises(vx.UsageError, match="expected an OpenVX Kernel, not Scalar"):
        vx.Graph(context).node(scalar)
