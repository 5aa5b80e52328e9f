"""Follows the indices or addresses of a tensor's lines, so that a lost line is noticed."""

from typing import NamedTuple

from quantkit.files.logs.forms import Line
from quantkit.files.text.tokens import TokenError


class Rule(NamedTuple):
    """One way to read the counter. It grows by `width` for each value, or with width 0 by one a line."""

    radix: int
    width: int

    def step(self, count: int) -> int:
        return count * self.width or 1

    def value(self, text: bytes) -> int | None:
        try:
            return int(text, self.radix)
        except ValueError:
            return None


def _rules(line: Line, count: int, is_hex: bool) -> list[Rule]:
    if line.form not in ("addresses", "offsets"):
        return [Rule(10, 1), Rule(10, 0)] if count > 1 else [Rule(10, 1)]
    if line.form == "offsets" and len(line.counter) == 7:
        radixes = [8, 16, 10]  # od, hexdump, and od -Ad
    else:
        radixes = [16] if len(line.counter) > 5 or line.body.startswith(b"0x") else [16, 10]
    # Decimal values do not show their size. The tools print 16 bytes a line, so that reading comes first.
    widths = [1] if is_hex else sorted([1, 2, 4, 8], key=lambda width: width * count != 16)
    if line.form == "offsets" and not is_hex and widths[0] * count == 16:
        widths = widths[:1]
    return [Rule(radix, width) for width in widths for radix in radixes]


class Counter:
    """The rules that fit every line so far. A line's `count` is of values, or of bytes if they are hex."""

    def __init__(self, line: Line, count: int, *, is_hex: bool) -> None:
        self.rules = _rules(line, count, is_hex)
        self.first = self.last = line.counter
        self.count, self.is_address = count, line.form in ("addresses", "offsets")
        self._outer = self._first_outer = line.outer
        #: For several indices: the size of each axis, once its index has gone back to 0.
        self._sizes: dict[int, int] = {}

    def expected(self, rule: Rule) -> int:
        return (rule.value(self.last) or 0) + rule.step(self.count)

    def known_sizes(self) -> tuple[int, ...]:
        """Those of the last axes, whose indices have gone back to 0, if each line has one value."""
        return tuple(size for _, size in sorted(self._sizes.items())) if self.count == 1 else ()

    def flat_index(self) -> int:
        """What the next line's counter must be, with the axes of known size and the one before as one."""
        sizes, flat = self.known_sizes(), 0
        for index, size in zip(self._outer[len(self._outer) - len(sizes) :], sizes, strict=True):
            flat = (flat + index) * size
        return flat + self.expected(self.rules[0])

    def pass_lines(self, lines: int) -> None:
        """Move past lines that were found to go on in order."""
        flat, indices = self.flat_index() + (lines - 1) * self.rules[0].step(self.count), list[int]()
        for size in reversed(self.known_sizes()):
            flat, index = divmod(flat, size)
            indices.insert(0, index)
        indices = [*self._outer[: len(self._outer) - len(indices)], flat, *indices]
        self._outer, self.last = tuple(indices[:-1]), self.written(indices[-1]).encode()

    def rules_leading_to(self, line: Line) -> list[Rule]:
        if line.outer != self._outer:
            return self.rules if self._carried_axis(line) is not None else []
        if self._sizes.get(len(line.outer)) == self.expected(self.rules[0]):
            return []
        return [rule for rule in self.rules if rule.value(line.counter) == self.expected(rule)]

    def starts_again(self, line: Line) -> bool:
        return (line.outer, line.counter) == (self._first_outer, self.first)

    def advance(self, line: Line, count: int) -> None:
        if not (rules := self.rules_leading_to(line)):
            raise TokenError(self.gap_before(line.counter, line.outer))
        if (axis := self._carried_axis(line)) is not None:
            self._sizes.update(list(enumerate(self._ends()))[axis + 1 :])
        if not rules[0].width and count > self.count:
            raise TokenError(f"this row has {count} values, and the one before only {self.count}")
        self.rules, self.last, self.count, self._outer = rules, line.counter, count, line.outer

    def _ends(self) -> list[int]:
        return [*(index + 1 for index in self._outer), self.expected(self.rules[0])]

    def _carried_axis(self, line: Line) -> int | None:
        """The axis whose index has grown by one, if all after it were at their ends and are now 0."""
        if line.outer == self._outer or len(line.outer) != len(self._outer):
            return None
        now, ends = (*line.outer, int(line.counter)), self._ends()
        axis = next(axis for axis, index in enumerate(self._outer) if index != now[axis])
        were_whole = all(
            self._sizes.get(later, ends[later]) == ends[later] for later in range(axis + 1, len(now))
        )
        return axis if now[axis] == ends[axis] and not any(now[axis + 1 :]) and were_whole else None

    def gap_before(self, counter: bytes, outer: tuple[int, ...] = ()) -> str:
        rule, what = self.rules[0], "address" if self.is_address else "index"
        if outer:
            earlier, now = [*self._outer, int(self.last)], [*outer, int(counter)]
            return f"index {now} follows {earlier}, so a line is missing or out of order"
        expected = self.expected(rule)
        if (rule.value(counter) or 0) < expected:
            return f"{what} {counter.decode()} follows {self.last.decode()}: a line is repeated or too long"
        return f"{what} {self.written(expected)} is missing: {counter.decode()} follows {self.last.decode()}"

    def written(self, value: int) -> str:
        digits = format(value, {8: "o", 10: "d", 16: "x"}[self.rules[0].radix])
        return digits.zfill(len(self.first) if self.is_address else 0)

    def check_ends(self) -> None:
        """Refuse indices that start late, or that stop within a row."""
        is_offset = self.is_address and len(self.first) < 6 and len({rule.radix for rule in self.rules}) == 1
        start = self.rules[0].value(self.first) or 0
        if any(self._first_outer) or (
            start > 1 and (not self.is_address or (is_offset and self.rules[0].radix == 10))
        ):
            raise TokenError(f"the indices start at {self.first.decode()}, so the lines before are missing")
        if any(self._ends()[axis] != size for axis, size in self._sizes.items()):
            raise TokenError("the indices stop within a row, so the last lines are missing")

    def shape(self) -> tuple[int, ...] | None:
        return tuple(self._ends()) if self._outer else None
