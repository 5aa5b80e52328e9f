"""Users' text inside generated C, where it must stay text."""

import re

from quantkit.files.names import FilePath, is_stream, plain_name

_KEYWORDS = """alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl concept
const const_cast consteval constexpr constinit continue decltype default delete do double dynamic_cast else
enum explicit export extern false float for friend goto if inline int linux long main mutable namespace new
noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires
restrict return short signed sizeof static static_assert static_cast std struct switch template this
thread_local throw true try typedef typeid typename typeof union unix unsigned using virtual void volatile
while xor xor_eq"""
# What <math.h> declares, which a header of floats may include. Each function has forms that end in f and l.
_MATH_FUNCTIONS = """acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh drem erf erfc exp
exp10 exp2 expm1 fabs fdim finite floor fma fmax fmin fmod frexp gamma hypot ilogb isinf isnan j0 j1 jn
ldexp lgamma llrint llround log log10 log1p log2 logb lrint lround modf nan nearbyint nextafter nexttoward
pow remainder remquo rint round scalb scalbln scalbn significand sin sincos sinh sqrt tan tanh tgamma trunc
y0 y1 yn"""
_MATH = "INFINITY NAN abs index fpclassify isfinite isnormal signbit signgam"
_TAKEN = {*_KEYWORDS.split(), *_MATH.split()}
_TAKEN |= {name + end for name in _MATH_FUNCTIONS.split() for end in ("", "f", "l")}


def c_identifier(text: str) -> str:
    """`text` as a name that C and C++ both accept: "2nd input" is `tensor_2nd_input`, "int" `int_data`."""
    name = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")
    if not name[:1].isalpha():
        return f"tensor_{name}".rstrip("_")
    return f"{name}_data" if name in _TAKEN or name.endswith("_t") else name


def name_of_file(path: FilePath) -> str:
    """What C code in this file is called unless it is given a name: the file's stem, or "" for a stream."""
    return "" if is_stream(path) else plain_name(path).rsplit(".", 1)[0]


def c_comment(text: str) -> str:
    """A one-line `/* ... */` comment in printable ASCII, which nothing in `text` can end early."""
    printable = text.encode("unicode_escape").decode()
    return f"/* {re.sub(r'(?<=[*])(?=/)|(?<=/)(?=[*])|(?<=[?])(?=[?])', ' ', printable)} */"
