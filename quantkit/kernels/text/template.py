"""The steps of a line's template, on which the `alike` kernel and its caller agree. No Numba here."""

# A step from 0 to 255 matches that byte. With COPIED added, the byte is also copied to the output.
COPIED = 256
DIGITS = -1  # any blanks, then one digit or more
BLANKS = -2  # any blanks, or none
COUNTER = -3  # the index or address that comes next
HEX_DIGIT = -4  # one, which is copied
# Every template ends in one of these.
NUMBERS = -5  # decimal numbers to the end of the line, which are copied
HEX_NUMBERS = -6  # the same, and numbers such as 0xfa
CHARACTERS = -7  # nothing, or two blanks and then anything
END = -8  # only blanks
# AXIS - n is one of several indices, which is below n. Together they make the flat index.
AXIS = -16
LONGEST_AXIS = 1 << 30

REPORT_SIZE = 3  # the bytes copied, the lines passed, and how many of those were not empty
