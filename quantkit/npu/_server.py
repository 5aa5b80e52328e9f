"""The worker process: holds the driver and one network, and answers pickled requests on a socket.

It is run as a script, so that it needs nothing from the parent's `__main__`, and imports only the bindings.
"""

import os
import pickle
import re
import resource
import shutil
import socket
import sys
import threading
import time
from pathlib import Path
from typing import Any

import numpy as np

import quantkit_openvx as vx

_PARENT_CHECK_INTERVAL = 0.2  # seconds
_REPLY_INTERVAL = 0.2


class Session:
    """Each method is a request."""

    def __init__(self, scratch: str) -> None:
        self._scratch = scratch

    def start(self, target: int | None) -> tuple[str, int | None]:
        """The driver's name and version, and the id of the NPU that it emulates."""
        self._context = vx.Context(target=target)
        # Only now, as the library may have been named relative to the user's folder.
        os.chdir(self._scratch)
        return self._context.implementation, self._context.target

    def load(self, path: str) -> tuple[tuple[vx.Parameter, ...], float]:
        """The network's parameters, and the seconds that verifying it took."""
        kernel = vx.Kernel(self._context, path)
        self._inputs = [parameter.create(self._context) for parameter in kernel.inputs]
        self._outputs = [parameter.create(self._context) for parameter in kernel.outputs]
        self._graph = vx.Graph(self._context)
        self._graph.node(kernel, self._inputs + self._outputs)
        start = time.perf_counter()
        self._graph.verify()
        return kernel.parameters, time.perf_counter() - start

    def run(self, inputs: list[np.ndarray] | None, loops: int) -> tuple[list[float], list[np.ndarray] | None]:
        """The seconds of each run, and the outputs after the last.

        A long series stops short, so that the parent can show progress and go on without `inputs`.
        """
        for data, values in zip(self._inputs, inputs or (), strict=False):
            data.write(values)
        seconds: list[float] = []
        deadline = time.perf_counter() + _REPLY_INTERVAL
        while len(seconds) < loops:
            if (start := time.perf_counter()) > deadline:
                return seconds, None
            self._graph.process()
            seconds.append(time.perf_counter() - start)
        return seconds, [data.read() for data in self._outputs]

    def layer(
        self,
        method: str,
        inputs: list[tuple[np.ndarray, vx.Quantization]],
        output: vx.Spec,
        options: dict[str, Any],
    ) -> np.ndarray:
        """The result of one of `Graph`'s layers, alone in a graph."""
        context = self._context
        tensors = [
            vx.Tensor(context, array.shape, array.dtype, quantization) for array, quantization in inputs
        ]
        for tensor, (array, _) in zip(tensors, inputs, strict=True):
            tensor.write(array)
        out = vx.Tensor(context, output.shape, output.element_type, output.quantization)
        with vx.Graph(context) as graph:
            getattr(graph, method)(*([tensors] if method == "concatenate" else tensors), out, **options)
            graph.process()
        return out.read()

    def peak_memory(self) -> int:
        # Not getrusage, whose figure starts from the parent's.
        (kibibytes,) = re.findall(rb"VmHWM:\s*(\d+)", Path("/proc/self/status").read_bytes())
        return int(kibibytes) * 1024


def _exit_with(parent: int, scratch: str) -> None:
    """A thread, as the driver may be busy. PR_SET_PDEATHSIG would fire when the parent's thread ends."""
    while os.getppid() == parent:
        time.sleep(_PARENT_CHECK_INTERVAL)
    _exit(scratch)


def _exit(scratch: str) -> None:
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)


def serve(descriptor: int, parent: int, scratch: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    threading.Thread(target=_exit_with, args=(parent, scratch), daemon=True).start()
    session, connection = Session(scratch), socket.socket(fileno=descriptor)
    requests = connection.makefile("rb")
    try:
        while True:
            method, arguments = pickle.load(requests)
            try:
                reply = True, getattr(session, method)(*arguments)
            except (vx.OpenVXError, OSError) as error:
                reply = False, str(error)
            message = pickle.dumps(reply, pickle.HIGHEST_PROTOCOL)
            connection.sendall(len(message).to_bytes(8, "little") + message)
    except (EOFError, ConnectionError, pickle.UnpicklingError):
        _exit(scratch)


if __name__ == "__main__":
    serve(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
