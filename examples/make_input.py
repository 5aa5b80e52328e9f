"""Prints a 224 x 224 x 3 tensor of values between -1 and 1, one a line, as a board's tools expect it."""

import sys

import numpy as np

np.savetxt(sys.stdout, np.random.default_rng(0).normal(0, 0.2, 224 * 224 * 3).clip(-1, 1), fmt="%f")
