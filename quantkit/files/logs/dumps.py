"""Memory as debuggers and dump tools print it: hexadecimal words, gdb's repeats, and Intel HEX."""

import re
from string import hexdigits
from typing import NamedTuple

import numpy as np

from quantkit.files.text.tokens import TokenError, shown

#: The most text that one `*` line or one gdb `<repeats>` may stand for.
MOST_REPEATED = 1 << 28

_WORDS = re.compile(
    rb"(?:[ \t]+(?P<marked>0xH+(?:[ \t]+0xH+)*)"
    rb"|    (?P<spread>H{4}(?:    H{4})*)(?= *$)"  # hexdump -x
    rb"| {1,3}(?P<packed>H{16}(?: H{16})*|H{8}(?: H{8})*(?: (?:HH){1,3})?|H{4}(?: H{4})*(?: HH)?"
    rb"|(?:HH ){8} HH(?: HH)*|HH(?: HH)*))"
    rb"(?: *| +[|>](?P<fenced>.*)|  +(?P<characters>\S.*))".replace(b"H", rb"[\da-fA-F]")
)
_OCTAL = re.compile(rb"(?: [01][0-7]{5})+ *|(?=.* (?:0|3|2[67]))(?: [0-3][0-7]{2})+ *")
_AS_CHARACTERS = bytes(byte if 32 <= byte < 127 else ord(".") for byte in range(256))
_DIGIT_VALUES = np.array(
    [int(chr(byte), 16) if chr(byte) in hexdigits else 16 for byte in range(256)], np.uint8
)
_UNADDRESSED = re.compile(rb"((?:[\da-f]{2} +)+)\|.{0,18}")  # Zephyr's LOG_HEXDUMP
INTEL_RECORD = re.compile(rb":[\dA-Fa-f]{10,}")
#: The forms of memory without an address at the start of each line. The second is that of `xxd -p`.
INTEL_HEX, DIGITS_ALONE = "Intel HEX records", "the line ends among hexadecimal digits"


class Words(NamedTuple):
    """The hexadecimal words of one line."""

    text: bytes
    digits: int
    #: Where they start and end in what followed the address; None if they were rewritten.
    span: tuple[int, int] | None = None
    #: The same bytes as characters, where the tool prints those too.
    characters: bytes = b""

    def size(self) -> int:
        return len(b"".join(self.text.replace(b"0x", b"").split())) // 2

    def are_little_endian(self) -> bool | None:
        """Whether each word has its last byte first, if the characters show it. `xxd -e` does so."""
        words = [bytes.fromhex(word.decode()) for word in self.text.split()]
        fits = [
            b"".join(word[::step] for word in words).translate(_AS_CHARACTERS).strip() == self.characters
            for step in (1, -1)
        ]
        return None if fits[0] == fits[1] else fits[1]


def hex_words(text: bytes, *, from_od: bool) -> Words | None:
    """The words that follow an address; None if they are decimal numbers."""
    if from_od and _OCTAL.fullmatch(text):
        digits = 4 if len(text.split()[0]) == 6 else 2
        return Words(b" ".join(b"%0*x" % (digits, int(word, 8)) for word in text.split()), digits)
    match = _WORDS.fullmatch(text)
    if not match:
        return None
    group = next(name for name in ("marked", "spread", "packed") if match[name])
    lengths = [len(word) for word in match[group].replace(b"0x", b"").split()]
    words = Words(match[group], lengths[0], match.span(group), (match["characters"] or b"").strip())
    if group == "marked":
        return words if len(set(lengths)) == 1 and lengths[0] in (2, 4, 8, 16) else None
    # Decimal columns are padded with blanks, which makes all but the first look like characters.
    is_padded = text.startswith(b"  ") and group == "packed" and match["fenced"] is None
    return None if len(words.characters) > words.size() or (from_od and is_padded) else words


def without_characters(text: bytes) -> bytes | None:
    """The bytes of a line that has characters beside them and no address."""
    match = _UNADDRESSED.fullmatch(text)
    return match[1].rstrip() if match else None


def are_digits_alone(text: bytes, *, after_more: bool) -> bool:
    """Whether a line is bytes in hexadecimal, with nothing between them."""
    if not re.fullmatch(rb"(?:[\da-fA-F]{2})++", text):
        return False
    return after_more or len(text) == 60 or (len(text) > 16 and bool(re.search(rb"(?i)[a-df]", text)))


def check_decimal(text: bytes) -> None:
    if padded := re.search(rb"(?<![^\s{,])0\d+\b", text):
        raise TokenError(f"{shown(padded[0])} may be octal or binary; print it in decimal or hexadecimal")


def expand_repeats(text: bytes) -> bytes:
    """What gdb's `print` shows, with each `<repeats 20 times>` written out."""
    if re.match(rb"[{ ]*[\"']", text):
        raise TokenError("gdb printed these bytes as a string, which may leave out the last; use print/d")
    text = re.sub(rb"(?<=\d) '(?:\\\d+|\\?.)'|\[\d+\] = ", b"", text)
    check_decimal(text)
    first, *rest = re.split(rb" <repeats (\d{1,18}) times>", text)
    done = bytearray(first)
    for times, following in zip(rest[::2], rest[1::2], strict=True):
        start, depth = len(done), 0
        while start and (depth or done[start - 1] not in b" ,{"):
            start -= 1
            depth += (done[start] == ord("}")) - (done[start] == ord("{"))
        if len(done) + (len(done) - start + 2) * int(times) > MOST_REPEATED:
            raise TokenError(
                f"the repeats come to more than {MOST_REPEATED >> 20} MiB; use gdb's dump command"
            )
        done += (b", " + done[start:]) * (int(times) - 1) + following
    return bytes(done)


class IntelRecords:
    """The records of an Intel HEX file, in turn."""

    def __init__(self) -> None:
        self.has_ended = False
        self._base = 0
        self._next: int | None = None

    def data(self, line: bytes) -> bytes:
        """A record's data, in hexadecimal."""
        record = bytes.fromhex(line[1 : len(line) - 1 | 1].decode())
        if len(line) != 11 + 2 * record[0] or sum(record) % 256:
            raise TokenError(
                f"the Intel HEX record {shown(line)} is damaged: its length or checksum is wrong"
            )
        address, kind, data = self._base + int.from_bytes(record[1:3]), record[3], record[4:-1]
        if kind in (2, 4):
            self._base = int.from_bytes(data) << (4 if kind == 2 else 16)
        self.has_ended = kind == 1
        if kind:
            return b""
        if self._next not in (None, address):
            raise TokenError(f"address {self._next:#x} is missing: this record starts at {address:#x}")
        self._next = address + len(data)
        return line[9:-2]

    def run(self, text: bytes, at: int, width: int) -> tuple[bytes, int]:
        """The data of the sound records of this `width` that come next in `text`, and how many they are."""
        count, size = min((len(text) - at) // (width + 1), 1 << 12), (width - 11) // 2
        if self._next is None or size <= 0:
            return b"", 0
        lines = np.frombuffer(text, np.uint8, count * (width + 1), at).reshape(count, width + 1)
        digits = _DIGIT_VALUES.take(lines[:, 1 : 11 + 2 * size])
        records = digits[:, ::2] << 4 | digits[:, 1::2]
        addresses = self._base + (records[:, 1].astype(np.int64) << 8 | records[:, 2])
        sound = (lines[:, 0] == ord(":")) & (lines[:, -1] == ord("\n")) & (digits.max(axis=1) < 16)
        sound &= (records[:, 0] == size) & (records[:, 3] == 0) & (records.sum(axis=1, dtype=np.uint8) == 0)
        sound &= addresses == self._next + size * np.arange(count)
        count = count if sound.all() else int(sound.argmin())
        self._next += size * count
        return np.hstack([lines[:count, 9:-3], lines[:count, -1:]]).tobytes(), count
