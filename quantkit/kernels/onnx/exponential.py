"""The numbers of ONNX Runtime's float32 `exp`, for the kernel and for its reference."""

LOWEST_ARGUMENT = -88.3762626647949
LOG2_E = 1.44269504088896341
#: Adding this to a float32 leaves no fraction bits, so it rounds.
ROUNDING_BIAS = 1.5 * 2**23
#: -log(2) in two parts, the first so short that its products are exact.
MINUS_LOG_2 = (-6.93145752e-1, -1.42860677e-6)
#: Highest power first.
POLYNOMIAL = tuple(
    map(
        float.fromhex,
        ("0x1.694p-10", "0x1.125edcp-7", "0x1.555b5ap-5", "0x1.55545p-3", "0x1.fffff6p-2", "1", "1"),
    )
)
