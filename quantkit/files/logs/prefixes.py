"""The table of what loggers and terminals put before each line."""

import re

_DATE = (
    rb"(?:\d{4}[-/.]\d\d[-/.]\d\d[ T_]|\d\d?[-/.]\d\d?(?:[-/.]\d{2,4})?,? |(?:[A-Z][a-z]{2} +){1,2}\d\d? )"
)
_CLOCK = (
    rb"(?:\d{1,4}:\d\d:\d\d(?:[.:]\d+(?:,\d{3}(?=\]))?|,\d{3}(?=\]| +\S))?|\d\d:\d\d\.\d{3,6}(?=[\] ] *\S))"
)
_TIME = _DATE + b"?" + _CLOCK + rb"(?:Z|[+-]\d\d:?\d\d| [AP]M)?"
_LEVEL = rb"(?:INFO?|DEBUG|DBG|WARN(?:ING)?|TRACE|VERBOSE)"
_TAG = rb"(?P<tag>[^\s:][^:]{0,40}?) *:(?: |$|(?=[A-Za-z]))"

#: Several may follow one another. A `tag` is the module that wrote the line, and ends the prefixes.
PREFIXES = {
    "timestamps": rb"\[%s(?: \d{4})?\]:?|\(%s\)|(?!\d{3,4}:)%s(?: ?-?>|:| [-|])?(?=\s|$)"
    % (_TIME, _TIME, _TIME),
    "uptimes": rb"(?:<\d>)?\[ *\+?\d+\.\d+(?: \d+\.\d{6})?\](?:\[ *[TC]\d+\])?"
    rb"(?::(?= )|(?= +(?:[^\s\[\],]|\[ *[A-Za-z])))|\[  +\d+\.\d{6}\]$"
    rb"|\[ *\d+ ?m?s\]|\d+ ?ms:(?= )|\d+\.\d{3,9}:(?= )"
    rb"|\[ *\d+\]\[(?!nan|inf)[A-Za-z_][\w -]*\](?= |$)"
    rb"|\[ *\d+\](?= *(?:<|\[[A-Z]|(?!nan|inf|NaN|Inf)[A-Za-z_]{2}))",
    "RKNN prefixes": rb"[DIWE] RKNN: (?=\[)",
    "ESP-IDF prefixes": rb"[EWIDV] \([\d:.]+\) " + _TAG,
    "Zephyr prefixes": rb"<(?:err|wrn|inf|dbg)> " + _TAG,
    "logcat prefixes": rb"(?:\d+[ -]+\d+ +[VDIWEF] |(?:\d+-\d+/\S+ )?[VDIWEF]/)"
    rb"(?P<tag>[^:(]{1,40}?) *(?:\( *\d+\))?:(?: |$)",
    "Android Studio prefixes": rb"\d+-\d+ +(?P<tag>\S+) +\S+ +[VDIWEF](?:  |$)",
    "syslog prefixes": rb"(?<=:\d\d )[\w.-]+ (?P<tag>[\w.-]+)\[\d+\]:(?: |$)",
    "RTT prefixes": rb"\d\d?>(?=\s|$)",
    "source positions": rb"[IWEFD]\d{0,8} [\d:. ]*\[?[\w./:-]+:\d+\]|\[[\w./-]+:\d+\](?: \w+\(\):|:)?"
    rb"|[\w./-]+\.(?:c|cc|cpp|py|rs):\d+:(?= )",
    "log levels": rb"(?:\[[\w.]+\] (?=\[[a-z]))?\[ ?(?:(?i:%s)(?<!inf)|[IDWV]) *\]:?"
    rb"|(?:[\w.]+ - )?%s(?::| -)?(?= )|[IDW]:(?= )" % (_LEVEL, _LEVEL),
    "shell prompts": rb"(?:uart|rtt):~\$(?= |$)",
    "quotation marks": rb">(?= |$)|`+(?=[-+\d\[(]|\w+ ?[:=\[])",
}
# One pattern for all. Each alternative is a group named by its place, as is its tag.
PREFIX = re.compile(
    rb"[ \t]*+(?:%s)"
    % b"|".join(
        b"(?P<form%d>%s)" % (place, pattern.replace(b"<tag>", b"<form%dtag>" % place))
        for place, pattern in enumerate(PREFIXES.values())
    )
)
PREFIX_NAMES = {f"form{place}": name for place, name in enumerate(PREFIXES)}
