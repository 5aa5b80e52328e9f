"""What the matrix kernel and its caller agree on."""

from typing import Any, NamedTuple


class Form(NamedTuple):
    """What a kernel is compiled for."""

    #: Whether each channel has its own input. Otherwise a pixel's input is shared by all channels.
    depthwise: bool
    #: The unsigned type of the input's bits, and the type that is multiplied.
    source: str
    staged: str
    #: How many registers of channels a panel has.
    vectors: int
    sums: str
    #: A function in `stages`, and how many numbers it takes for each channel.
    stage: str
    stage_rows: int
    result: str


class Geometry(NamedTuple):
    """A layer's sizes. They are ints, or inside an intrinsic `Index`es."""

    height: Any
    width: Any
    channels: Any
    stride: Any  # between output rows, in input rows
    span: Any  # how many input rows an output row reads
    pad_top: Any
    pad_left: Any
    #: A staged row has this many planes, each with every `planes`-th column, and `plane_width` columns.
    planes: Any
    plane_width: Any
    #: An input's bits are staged with these bits flipped, and padding is staged as `padding`.
    flip: Any
    padding: Any
    out_height: Any
    out_width: Any
    out_channels: Any
    band_height: Any  # in output rows
    zero_point: Any
    lowest: Any
    highest: Any


class Tables(NamedTuple):
    """A layer's int32 arrays."""

    #: Where each output pixel of a band starts in the staged input.
    pixels: Any
    #: From there, the offset of each word of input; for a depthwise layer, of each tap.
    taps: Any
    #: For each panel: its offset in the staged input, its first output channel, and how many it has.
    panels: Any
    #: For each panel: its biases, its stage's numbers, and its weights, a register of channels at a time.
    weights: Any


PANEL_FIELDS = 3


def depthwise_order(lanes: int, vectors: int) -> list[int]:
    """The channel in each lane of a depthwise panel. x86 interleaves registers 128 bits at a time."""
    return [
        lane // 4 * 4 * vectors + vector * 4 + lane % 4 for vector in range(vectors) for lane in range(lanes)
    ]
