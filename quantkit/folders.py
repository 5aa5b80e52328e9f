"""Where quantkit keeps what it can make or fetch again."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    """The user's cache for compiled kernels and the driver. QUANTKIT_CACHE_DIR moves it."""
    return Path(os.environ.get("QUANTKIT_CACHE_DIR") or platformdirs.user_cache_dir("quantkit"))
