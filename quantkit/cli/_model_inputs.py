"""The options with which `run` and `export` are given a model's inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from quantkit.cli._console import note
from quantkit.cli._files import ImageInputOptions
from quantkit.cli._options import option, refuse_unused
from quantkit.files.opening import suited_to
from quantkit.models import TensorInfo, values
from quantkit.models.element_files import load_elements


@dataclass(frozen=True)
class Inputs:
    """Where the model's inputs come from."""

    paths: Annotated[
        list[str] | None,
        option(
            *("-i", "--input_file", "--input-file", "FILE"),
            help="Once for each input. Text holds real values; .bin and .qtensor hold codes.",
            group="Inputs",
        ),
    ] = None
    random: Annotated[bool, option("--random", help="Feed random codes.", group="Inputs")] = False
    seed: Annotated[
        int | None, option("--seed", "N", help="For --random. [default: 0]", group="Inputs", min=0)
    ] = None

    def check(self, reading: ImageInputOptions) -> None:
        if self.paths:
            refuse_unused("makes the inputs, so leave out -i", random=self.random)
        else:
            refuse_unused("describes an input file, so it needs -i", **vars(reading))
        if not self.random:
            refuse_unused("needs --random", seed=self.seed)

    def elements(
        self,
        model: str,
        infos: Sequence[TensorInfo],
        runtime: str,
        reading: ImageInputOptions,
        *,
        is_default: bool = False,
    ) -> list[np.ndarray]:
        """Each input, in the type and shape that the model declares. `is_default`: nobody named `runtime`."""
        if self.random:
            generator = np.random.default_rng(self.seed or 0)
            return [values.random_elements(info, generator) for info in infos]
        if not self.paths:
            note("no input was given, so the inputs are filled with zeros")
            return [np.zeros(info.size, values.stored_type(info)) for info in infos]
        values.check_input_count(model, len(infos), len(self.paths))
        options = reading.options()
        each = [suited_to(path, options) for path in self.paths]
        # An option may suit only some of the files. One that suits none is left in, for the reader to refuse.
        if not all(any(own.given([name]) for own in each) for name in options.given(options._fields)):
            each = [options] * len(each)
        files = zip(infos, self.paths, each, strict=True)
        return [load_elements(info, path, runtime, own, is_default=is_default) for info, path, own in files]
