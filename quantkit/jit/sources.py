"""A digest of the source that kernels are made from, which is part of every stored kernel's key."""

import hashlib
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
#: Kernels import nothing of ours from outside these, which tests/test_architecture.py checks.
TREES = ("jit", "kernels")
MODULES = ("arrays", "chips", "element_types", "encodings", "errors", "folders", "runtimes")


def digest() -> bytes:
    """Of the files as they are now."""
    paths = [path for tree in TREES for path in sorted((_PACKAGE / tree).rglob("*.py"))]
    total = hashlib.sha256()
    for path in [*paths, *(_PACKAGE / f"{name}.py" for name in MODULES)]:
        try:
            source = path.read_bytes()
        except OSError:  # an editor's lock file, or an upgrade that is under way
            continue
        total.update(f"{path.parts[len(_PACKAGE.parts) :]} {len(source)}".encode() + source)
    return total.digest()


#: Taken by `import quantkit`, before any of those modules is read, so it is what this process runs.
AT_IMPORT = digest()
