"""What a file's first bytes show it to be, whatever its name."""

import re
from typing import NamedTuple


class Signature(NamedTuple):
    description: str
    #: The format that reads it, if one does.
    format: str | None
    #: A pattern for its start, long enough that no tensor's elements match it by chance.
    start: bytes


NPY_MAGIC = b"\x93NUMPY"
_VARINT = rb"[\x80-\xff]{0,4}[\x00-\x7f]"
_SIGNATURES = (
    Signature("a NumPy .npy file", "npy", NPY_MAGIC),
    Signature("a NumPy .npz file", "npz", rb"PK\x03\x04.\0.{24}[^\0]{1,255}\.npy"),
    Signature("a zip archive, such as PyTorch saves", None, rb"PK\x03\x04.\0..[\0\x08]\0"),
    Signature("a .safetensors file", "safetensors", rb'.{4}\0{4}\{\s*"'),
    Signature("a WAV file", "wav", rb"RIFF....WAVE"),
    Signature("a PNG image", "image", rb"\x89PNG\r\n\x1a\n"),
    Signature("a JPEG image", "image", rb"\xff\xd8\xff(?:[\xe0\xe1]..(?:JFIF|Exif)\0|\xdb\0[\x43\x84]\0)"),
    Signature("a BMP image", "image", rb"BM....\0{4}..\0\0[\x28\x38\x6c\x7c]\0\0\0"),
    Signature("an HDF5 file", None, rb"\x89HDF\r\n\x1a\n"),
    Signature("a MATLAB file", None, rb"MATLAB \d\.\d MAT-file"),
    Signature("a TFLite model", "model", rb"..\0\0TFL3"),
    Signature(
        "an ONNX model", "model", rb"\x08[\x03-\x20]\x12[\x04-\x40][a-z][a-z0-9_.-]{3}.{0,64}[\x1a\x3a]"
    ),
)
# An ONNX tensor has no magic number: it starts with its sizes, its type, perhaps a name, and a byte count.
_TENSOR_PROTO = rb"(?:\x08%b)*\x10[\x01-\x1a]" % _VARINT


def identify(head: bytes, size: int | None) -> Signature | None:
    """The kind of file that starts with `head` and has `size` bytes, if it is a known container."""
    if head.startswith(b"\x1f\x8b\x08") and _unpacks(head):
        return Signature("a gzip file, whose name must end in .gz", None, b"")
    if head.startswith((b"\x08", b"\x10")) and _is_tensor_proto(head, size):
        return Signature("an ONNX tensor", "pb", b"")
    return next((each for each in _SIGNATURES if re.match(each.start, head, re.DOTALL)), None)


def _unpacks(head: bytes) -> bool:
    import zlib

    try:
        return bool(zlib.decompressobj(wbits=31).decompress(head, 1 << 16))
    except zlib.error:
        return False


def _is_tensor_proto(head: bytes, size: int | None) -> bool:
    """Whether the byte count is that of the rest of the file."""
    if (start := re.match(_TENSOR_PROTO, head)) is None:
        return False
    at = start.end()
    if head[at : at + 1] == b"\x42":
        at += 2 + sum(head[at + 1 : at + 2])
    if (data := re.match(rb"\x4a(%b)" % _VARINT, head[at:])) is None:
        return False
    count = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(data[1]))
    return count > 0 and at + data.end() + count == size
