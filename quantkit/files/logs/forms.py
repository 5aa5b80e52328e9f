"""The table of line forms, and how a line of a log is taken apart."""

import re
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from quantkit.files.logs.prefixes import PREFIX, PREFIX_NAMES
from quantkit.files.text import forms as text_forms


class Form(NamedTuple):
    """What stands between a line's prefixes and its values.

    The pattern may have the groups `label`, `outer` (all indices but the last), `index` and `address`.
    """

    name: str
    pattern: re.Pattern[bytes]


_NAME = rb"(?P<label>(?:[A-Za-z_\x80-\xff][^\[\]=]{0,80}?)?) *"
_IS = rb" *(?:=>?|:|->|(?<= )is |\xef\xbc\x9a) *"
_SHAPE = rb"(?:torch\.Size\(\[[\d, ]+\]\)|\((?:\d+, *)+\d*\))"
#: The first that matches is taken. Those after it have a label or nothing before the values.
FORMS = [
    Form(name, re.compile(pattern))
    for name, pattern in [
        # gdb, lldb and OpenOCD; xxd and U-Boot; J-Link; hexdump -C and ESP-IDF; od and hexdump.
        ("addresses", rb"0x(?P<address>[\da-fA-F]+)(?: <.*?>)?:(?=\s)"),
        ("addresses", rb"(?P<address>[\da-fA-F]{8,16}|0[\da-fA-F]{2,6})(?::| =)(?=\s)"),
        ("addresses", rb"(?:0x)?(?P<address>[\da-f]{8,16})(?=  +[\da-f]{2} .*\|)"),
        # A first word that is as wide as the second is a value.
        (
            "offsets",
            rb"(?P<address>0{6}(?!  ?[-\w]{6}\b)|000[0-7]{4}(?!  ?[-\d]{7}\b)|0{8}(?!  ?[-\w]{8}\b))(?= +\S)",
        ),
        # gdb's `print` and `display`; a count or a shape on the same line as the values.
        ("labels", rb"(?P<label>\$\d+) = (?=[{\"'])"),
        ("labels", rb"(?P<label>\d+ (?:[a-z]+ )?(?:values|elements|outputs|samples|bytes|floats)): +(?=\S)"),
        (
            "labels",
            rb"(?P<label>(?:[A-Za-z_][\w ./]*:? )?%s(?: [\w.]+)?) (?=(?:tensor\(|array\()?\[)" % _SHAPE,
        ),
        # ExecuTorch's runners number their outputs, and then each one's elements.
        ("indices", rb"(?P<label>Output\[\d+\])\[(?P<index>\d+)\]: \(\w+\) *"),
        (
            "indices",
            _NAME
            + rb"\[(?P<outer>(?: *\d+ *(?:\]\[|,))*) *(?P<index>\d+) *\]"
            + _IS
            + rb"(?:\([a-z]\w+\) *)?",
        ),
        ("indices", _NAME + rb"\[ *(?P<index>\d+)\][ \t]+(?=[-+.\d]|nan|inf)"),
        ("indices", rb"(?P<index>\d+)(?: *(?::(?!\d\d:)|=>?|->)|\)(?=\s*[-+.\w])) *"),
        ("indices", _NAME + rb"\[ *(?P<index>\d+) *(?:\.\.|:|-) *\d+\]" + _IS),
        ("indices", rb"(?P<label>(?i:row|line)) *#?(?P<index>\d+)" + _IS),
        ("numbered labels", rb"(?P<label>[A-Za-z_][\w ]{0,40}?)(?: +#?|\(|_)(?P<index>\d+)\)?" + _IS),
    ]
]

_NUMBER = (
    rb"[-+]?(?:0[xX][\da-fA-F.]+(?:[pP][-+]?\d+)?|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+|\*2\^-?\d+)?"
    rb"|(?i:nan|inf(?:inity)?))"
)
_BETWEEN = b" \t\v\f\x1a,;[](){}\"'"
_TO_BLANKS = bytes.maketrans(_BETWEEN, b" " * len(_BETWEEN))
_ONE_NUMBER = re.compile(_NUMBER)
_ONLY_NUMBERS = re.compile(rb" *+(?:%s(?: ++|$))*+" % _NUMBER)
_RUN_OF_NUMBERS = re.compile(rb"(?:(?<![\w.])%s[ \t,;]+){2}%s(?![\w.])" % (_NUMBER, _NUMBER))
_HEX_WORDS = re.compile(b"|".join(rb"(?:[\da-fA-F]{%d}(?:[ \t,]+|$))+" % digits for digits in (2, 4, 8)))
_MOST_PREFIXES = 8
_LOOKED_AT = 512  # bytes of a line that decide what it is; the scanner checks the rest

_LABEL_END = re.compile(rb"(?s).*(?:=>?|:|->|\xef\xbc\x9a)")
_WORDS_BEFORE = re.compile(
    rb"\[(?!(?i:nan|inf))[A-Za-z_][\w ./-]*\](?= )|[A-Za-z_][^\[{]*?(?= *[\[{])"
    rb"|[A-Za-z_][\w/.-]*(?: +[A-Za-z_][\w/.-]*)*(?=[ \t])"
)
_PRINTED_SIZES = re.compile(rb"(?P<label>.*?tensor\(sizes=\[[\d, ]*\]), *")
_PRINTED_KEYWORDS = re.compile(rb"(?:^|(?<=\]),) *(?:dtype|device|grad_fn|requires_grad|shape|size)=.*\)$")
_LABEL_WITH_VALUES = re.compile(
    rb"[:=] *[-+]?[\d.]+[ ,]+[-+]?[\d.]+[ ,]|[:=] *\[[^\]]*[-.]"
    rb"|^[-+]?[\d.]+(?:[ ,]+[-+]?[\d.]|[ ,]*[EWID] \()"
)
_CLOSING_WORD = re.compile(rb"(?i)(?<=[\d\],])(?:\s+(?:done|end|ok)[.!]?|\s+\([\d.]+ ?[mu]?s\)|\s*`+)$")
_AXES = re.compile(rb"(?i)(?:\b|_)(?:shapes?|dims?|dimensions?|sizes?|strides?)(?:->data)?$")
_FACTS = re.compile(
    rb"(?i)(?:\b|_)(?:shapes?|dims?|dimensions?|sizes?|len|length|count|rank|strides?|scales?|zero.?points?|zp"
    rb"|exponents?|quantization|min|max|mean|std|range|time|date|version|heap|arena|mac|id|crc|checksum)\W*$"
)
#: Where a line such as `y[0]=5, y[1]=6` goes on to its next element.
ANOTHER_ELEMENT = re.compile(rb"(?<=[\d.])[ \t,;]+(?=[\w.>-]{0,80}\[ *\d+ *\](?: *[=:]| +[-+.\d]))")
_GDB_CHARACTER = re.compile(rb"(?<=\d) '(?:\\\d+|\\?.)'")
# A shape and a type, a shape such as 3x4, a numbered rule, and a line of source as gdb lists it.
_TEXT_WITH_NUMBERS = re.compile(
    rb"\([\d, ]+\),? +[A-Za-z][\w.]*$|[1-9]\d*(?: ?x ?\d+)+$|[-=*]{2,} \d+ [-=*]{2,}$"
    rb"|\d+\t\s*(?:\}$|[A-Za-z_].*[;{}]$)"
)
MOST_SIZES = 6  # a longer list of numbers is not a shape, or another fact about a tensor


class Kind(Enum):
    #: DOUBTFUL is text that may be damaged values. Next to a tensor, it is given to the scanner to refuse.
    BLANK, COMMENT, TEXT, DOUBTFUL, VALUES = range(5)


@dataclass(slots=True)
class Line:
    """A line, taken apart. Positions count from its start."""

    raw: bytes
    kind: Kind = Kind.TEXT
    prefixes: tuple[str, ...] = ()
    #: The module that a prefix names, and where it starts; without one, where the prefixes end.
    tag: bytes = b""
    tag_at: int = 0
    #: What follows the prefixes.
    body: bytes = b""
    form: str = ""
    label: bytes = b""
    outer: tuple[int, ...] = ()
    #: The last index or the address, as it is written, and its position.
    counter: bytes = b""
    counter_at: int = 0
    values: bytes = b""
    values_at: int = 0

    def writer(self) -> tuple[object, ...]:
        """What is the same in all lines from one part of a program."""
        return self.prefixes, self.tag

    def count(self) -> int:
        return len(words(self.values))


def words(text: bytes) -> list[bytes]:
    return text.translate(_TO_BLANKS).split()


def is_number(word: bytes) -> bool:
    return bool(_ONE_NUMBER.fullmatch(word))


def is_rest_of_line(text: bytes) -> bool:
    """Whether this is values after the end of a mark, as when a line was broken within its prefix."""
    return bool(re.fullmatch(rb"(?:\d*\] *)?(?::|-?>|=)(?:[ ,]+%s)++,?" % _NUMBER, text))


def is_fact(text: bytes) -> bool:
    """Whether a line, such as `scale: 0.5` or `(1, 10)`, only describes a tensor and does not name it."""
    return bool(
        re.match(rb"(?:torch\.Size)?[\[(]+\d", text) or _FACTS.fullmatch(re.split(rb"[:=(\[]", text)[0])
    )


def hex_digits(values: bytes) -> int:
    """How many digits each word has, if all could be hexadecimal words of one width without `0x`."""
    return len(words(values[:16])[0]) if _HEX_WORDS.fullmatch(values) else 0


def is_bare_hex(values: bytes) -> bool:
    """Whether these can only be hexadecimal words, such as `05 fa`, and not a header such as `f1 f2`."""
    if not hex_digits(values):
        return False
    if _are_numbers(values):
        return bool(re.search(rb"(?i)\b\de\d{6}\b", values))  # 3e800000 is the float 0.25
    return (
        not re.fullmatch(rb"(?:[a-fA-F]\d[ \t,]*){1,7}|(?:[a-fA-F]+[ \t,]*?){1,3}", values[:64])
        or b"ff" in values
    )


def without_prefixes(raw: bytes) -> Line:
    """A line of which only the prefixes have been looked at."""
    line, at = Line(raw), 0
    while len(line.prefixes) < _MOST_PREFIXES and (prefix := PREFIX.match(raw, at)):
        group, at = str(prefix.lastgroup), prefix.end()
        line.prefixes += (PREFIX_NAMES[group],)
        if f"{group}tag" in PREFIX.groupindex:
            line.tag, line.tag_at = prefix[f"{group}tag"], prefix.start(f"{group}tag")
            break
    body = raw[at:].lstrip()
    line.values_at = len(raw) - len(body)
    line.body, line.tag_at = body.rstrip(), line.tag_at if line.tag else at
    return line


def take_apart(raw: bytes, open_form: Form | None = None) -> Line:
    """What a line is. `open_form` is tried first: within a dump, any line can be told by its address."""
    line = without_prefixes(raw)
    body = line.body
    if not body.strip(b",;\"' \t\x1a") or re.fullmatch(rb"(?:```+|~~~+) ?[A-Za-z+]*", body):
        line.kind, line.form = Kind.BLANK, "a Markdown fence" if body[:1] in (b"`", b"~") else ""
    elif body.startswith(b"#") and not text_forms.find_bad_value(body):
        line.kind = Kind.COMMENT
    elif not any(_take_form(line, form) for form in ([open_form, *FORMS] if open_form else FORMS)):
        _take_label(line)
    return line


def _take_form(line: Line, form: Form) -> bool:
    match = form.pattern.match(line.body)
    if not match:
        return False
    parts, values = match.groupdict(), line.body[match.end() :]
    values = _CLOSING_WORD.sub(b"", values) if form.name == "labels" else values
    if "index" in parts:
        is_one = len(words(values[:_LOOKED_AT])) == 1
        if form.name == "numbered labels" and not (is_one and _are_numbers(values)):
            return False
        # After `name[3] =`, one word stands where a value should, whatever it is.
        if not (
            _holds_values(ANOTHER_ELEMENT.split(values[: _LOOKED_AT + 1])[0])
            or (is_one and parts.get("label", b"In") not in (b"", b"In") and parts["index"] != b"0")
        ):
            return False
        facts = _FACTS if form.name == "numbered labels" else _AXES
        if facts.search(parts.get("label", b"")) or len(parts["index"]) > 18:
            return False
    line.kind, line.form, line.label = Kind.VALUES, form.name, parts.get("label", b"")
    for counter in parts.keys() & {"index", "address"}:
        line.counter, line.counter_at = parts[counter], line.values_at + match.start(counter)
    line.outer = tuple(map(int, re.findall(rb"\d{1,18}", parts.get("outer", b""))))
    line.values, line.values_at = _GDB_CHARACTER.sub(b"", values), line.values_at + match.end()
    return True


def _take_label(line: Line) -> None:
    """Settle a line that has no index or address: it is values, a label and values, or text."""
    body = line.body if line.body[-1:].isdigit() else _CLOSING_WORD.sub(b"", line.body)
    head = _PRINTED_KEYWORDS.sub(b"", body[:_LOOKED_AT].partition(b" #")[0])
    is_printout_end = not head and not body.startswith((b"shape", b"size"))
    if is_printout_end or (_holds_values(body) and not _TEXT_WITH_NUMBERS.match(body)):
        line.kind, line.values = Kind.VALUES, body
        return
    end = _PRINTED_SIZES.match(head) or _LABEL_END.match(head) or _WORDS_BEFORE.match(head)
    if end and re.search(rb"[A-Za-z\x80-\xff]|^\$\d", end[0]):
        label, values = end[0].rstrip(b" \t:=->,"), body[end.end() :].lstrip()
        if _is_label_of(label, values, has_mark=end.re is not _WORDS_BEFORE):
            line.kind, line.form, line.label = Kind.VALUES, "labels", label
            line.values, line.values_at = values, line.values_at + len(body) - len(values)
            return
        if re.match(rb"[-+]?\.?\d|(?:ovf|N/A)?$", values) and values:
            line.label = label
    if _may_be_values(body[:_LOOKED_AT]):
        line.kind = Kind.DOUBTFUL


def _is_label_of(label: bytes, values: bytes, has_mark: bool) -> bool:
    if not _holds_values(values) or _LABEL_WITH_VALUES.search(label):
        return False
    count, is_open = len(words(values[:_LOOKED_AT])), values.count(b"[") > values.count(b"]")
    if count <= MOST_SIZES and not is_open and _FACTS.search(label):
        return False
    if not has_mark and not label.endswith(b"]"):
        return count > 2 or values.startswith((b"[", b"{")) or (count == 2 and b"." in values)
    return count > 1 or is_open or not re.search(rb"[:=] *[-+\[(]?\d", label)


def _plain_words(text: bytes) -> bytes:
    """The start of a text, with blanks in place of whatever may stand between numbers."""
    if len(text) > _LOOKED_AT:
        text = text[:_LOOKED_AT].rstrip(b"0123456789abcdefxABCDEF+-.*^")
    if b"(" in text or b"=" in text or not text.isascii():
        text = text_forms.tidy(text)
    return text.partition(b"#")[0].translate(_TO_BLANKS)


def _are_numbers(text: bytes) -> bool:
    return bool(_ONLY_NUMBERS.fullmatch(_plain_words(text)))


def _holds_values(text: bytes) -> bool:
    """Whether this is a list of numbers, or plainly one with a damaged value."""
    plain = _plain_words(text)
    if _ONLY_NUMBERS.fullmatch(plain):
        return bool(plain.strip() or text.strip(b" ,;\"'")[-1:] in (b"[", b"]", b"{", b"}", b"(", b")"))
    found = plain.split()
    if not (is_number(found[0]) or found[0] == b"..."):
        return is_bare_hex(text)
    numbers = sum(map(is_number, found))
    return (numbers >= 4 and 4 * numbers >= 3 * len(found)) or b"..." in found[1:-1] or is_bare_hex(text)


def _may_be_values(body: bytes) -> bool:
    if body.endswith(b":") or _TEXT_WITH_NUMBERS.match(body):
        return False
    if body == b"ovf":  # Arduino's word for a large float
        return True
    if text_forms.is_binary(body):
        return len(body) < 4 or bool(re.search(rb"\d[ ,]+-?\d|^[-\d\0]+$", body))
    if text_forms.classify(body) is text_forms.Line.DATA:
        return not re.match(rb"[-=*_~+]{2,} *(?:\d+ +[A-Za-z]|$)|\[\d+\] *[A-Za-z]", body)
    run = _RUN_OF_NUMBERS.search(re.sub(rb"[\[(][\d, ]*[\])]", b"", body))
    return bool(run and not _FACTS.search(body[: run.start()]))
