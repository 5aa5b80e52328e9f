"""What the text scanner and its caller agree on. This module does not import Numba."""

# The scanner reads whole vectors, so this many spare bytes stand before and after its text.
PADDING = 64
GROUP = 32  # tokens that are converted at once
SCRATCH_SIZE = 8192  # int32 elements

# The fields of the report. A position is -1 where there was no such thing.
LINES = 0
DEFERRED = 1  # how many tokens were left to the caller
DEPTH = 2  # opening square brackets less closing ones
NOT_INTEGERS = 3  # not 0 if a number had a decimal mark or an exponent, or was NaN or infinite
COMMENT_AT = 4
COMMA_AT = 5  # a comma between two digits, which was taken as a separator
EMPTY_CELL_AT = 6  # scanning stopped here
SHORT_ROW_AT = 7  # a row that ends in a separator, where its neighbour has one more value
REPORT_SIZE = 8
