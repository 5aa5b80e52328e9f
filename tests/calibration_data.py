"""Sample data for calibration, and plain NumPy measures to judge it by."""

import numpy as np

SHAPES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "laplace": lambda rng, n: rng.laplace(size=n),
    "skewed": lambda rng, n: rng.gamma(2, size=n) - 0.7,
    "heavy-tailed relu": lambda rng, n: np.maximum(rng.standard_t(3, n), 0),
    "relu6": lambda rng, n: np.clip(4 * rng.normal(size=n), 0, 6),
    "far outlier": lambda rng, n: np.append(rng.normal(size=n - 1), -1e4),
    "narrow cluster": lambda rng, n: rng.normal(100, 0.01, n),
}


def sample(name, count, seed=0):
    return SHAPES[name](np.random.default_rng(seed), count).astype(np.float32)


def squared_error(x, scale, zero_point, lowest=0, highest=255):
    x = np.asarray(x, float)
    codes = np.clip(np.rint(x / scale) + zero_point, lowest, highest)
    return np.sum(((codes - zero_point) * scale - x) ** 2)


def least_squared_error(x, zero_point=None, steps=255):
    """Brute force over 3,000 scales and every zero point, on the sorted values.

    A value v > 0 rounded to k steps has the error v^2 - 2s * sum(v - (j + 1/2)s for j < k).
    """
    x = np.sort(np.ravel(x)).astype(float)
    sums = np.append(0, np.cumsum(x))
    full = (max(x[-1], 0) - min(x[0], 0) if zero_point is None else 2 * np.abs(x).max()) / steps
    scales = full * np.append(np.geomspace(0.01, 0.5, 1000), np.geomspace(0.5, 1.5, 2000))[:, None]
    thresholds = (np.arange(steps) + 0.5) * scales
    over, under = np.searchsorted(x, thresholds), np.searchsorted(x, -thresholds)
    sides = sums[-1] - sums[over] - thresholds * (x.size - over), -sums[under] - thresholds * under
    up, down = (np.pad(np.cumsum(side, axis=1), ((0, 0), (1, 0))) for side in sides)
    errors = np.sum(x * x) - 2 * scales * (down + up[:, ::-1])
    if zero_point is not None:
        errors = np.where(np.arange(steps + 1) == zero_point, errors, np.inf)
    row, best_zero_point = np.unravel_index(errors.argmin(), errors.shape)
    return squared_error(x, scales[row, 0], best_zero_point, 0, steps)
