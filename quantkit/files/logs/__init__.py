"""Tensors in what boards, debuggers and terminals print.

`forms` says what one line is. `splitting` groups the lines into tensors, and keeps each tensor's values as
plain text, which the text scanner then converts as it does any other. `picking` is `match` and `columns`.
"""
