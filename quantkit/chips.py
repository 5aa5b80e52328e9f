"""One record for each Vivante NPU whose arithmetic is known. docs/vivante.md has the rules."""

import re
from types import MappingProxyType
from typing import NamedTuple

from quantkit.errors import InvalidValueError


class Chip(NamedTuple):
    """What decides an NPU's results: which of its units runs a layer, and how precisely."""

    #: The id that a compiled network's header has for it.
    target: int
    #: A processor that it is part of, which names it too.
    alias: str | None = None
    #: How many leading bits of a float32 multiplier its convolution engine keeps.
    multiplier_bits: int = 24
    #: Whether that engine takes int8 and per-channel weights. If not, such layers run in floating point.
    engine_takes_int8: bool = True
    #: The most weights that it takes along a side of a window.
    largest_window: int = 15
    #: Whether it takes a window that is one high and two wide.
    engine_takes_1_by_2: bool = True
    #: Whether element-wise layers run on a stream processor instead of the shader cores.
    has_stream_processor: bool = False
    #: False if the vendor's emulator cannot run a convolution for it, so that none could be compared.
    convolutions_were_measured: bool = True

    @property
    def runtime(self) -> str:
        """Its name, wherever a runtime is named."""
        return f"vivante:0x{self.target:X}"


_OLDEST_ENGINE = Chip(
    0x88, "a311d", multiplier_bits=16, engine_takes_int8=False, largest_window=11, engine_takes_1_by_2=False
)
CHIPS = MappingProxyType(
    {
        chip.target: chip
        for chip in (
            Chip(0xBA),
            Chip(0x9F, "imx8mp", engine_takes_int8=False),
            _OLDEST_ENGINE,
            _OLDEST_ENGINE._replace(target=0x15, alias="stm32mp2"),
            Chip(0xC5),
            Chip(0x19, convolutions_were_measured=False),
            Chip(0x10000020),
            Chip(0x1000003B, has_stream_processor=True),
        )
    }
)


def is_id(name: str) -> bool:
    """Whether this is a hexadecimal number such as "0x9F", and not an alias."""
    return bool(re.fullmatch("0x[0-9a-f]+", name.lower()))


def find_chip(name: str) -> Chip:
    """The chip with this alias or hexadecimal id, in any letter case.

    >>> find_chip("imx8mp") == find_chip("0x9f")
    True
    """
    for chip in CHIPS.values():
        if int(name, 16) == chip.target if is_id(name) else name.lower() == chip.alias:
            return chip
    known = (chip.runtime + f" (or vivante:{chip.alias})" * bool(chip.alias) for chip in CHIPS.values())
    problem = f"unknown Vivante NPU {name!r}" if name else "Vivante NPUs differ from one another"
    raise InvalidValueError(f"{problem}; choose from {', '.join(known)}")
