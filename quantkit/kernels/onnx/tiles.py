"""The sizes that `convolution.py` and its callers agree on."""

#: A tile is this many output pixels by this many filters.
ROWS, COLUMNS = 6, 32
#: The windows of this many pixels are gathered at a time, so that a weight, once fetched, serves them all.
PANEL = 8 * ROWS
