"""The rules of docs/architecture.md."""

import ast
import sys
from pathlib import Path

import quantkit as qk
from quantkit.jit import sources

ROOT = Path(__file__).parents[1]
LAYERS = [
    {"cli", "__main__"},
    {"__init__"},
    {"tuning"},
    {"comparison", "calibration", "firmware"},
    {"npu", "interpreter"},
    {"models", "files"},
    {"ops", "convert", "layout", "node_trace", "scalar"},
    {"graph"},
    {"kernels"},
    {"jit"},
    {"runtimes", "chips", "encodings", "element_types", "arrays", "errors", "folders", "_released"},
]
DEPTH = {part: depth for depth, parts in enumerate(LAYERS) for part in parts}


def imports(package):
    """Each module's part of the package, with each dotted name that it imports anywhere."""
    for path in package.rglob("*.py"):
        part = path.relative_to(package).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((part, alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                yield from ((part, [*node.module.split("."), alias.name]) for alias in node.names)


def test_imports_point_one_way():
    ours = {
        (part, name[1]) for part, name in imports(ROOT / "quantkit") if name[0] == "quantkit" and name[1:]
    }
    assert ("cli", "files") in ours
    assert not {(part, other) for part, other in ours if DEPTH[part] > DEPTH.get(other, len(LAYERS))}
    assert not {(part, other) for part, other in ours if other in qk.__all__ and part != "cli"}


def test_only_kernels_and_their_compiler_import_numba():
    users = {part for part, name in imports(ROOT / "quantkit") if name[0] in ("numba", "llvmlite")}
    assert users == {"jit", "kernels"}


def test_the_cache_key_covers_all_that_kernels_can_import():
    covered = {*sources.TREES, *sources.MODULES}
    used = {name[1] for part, name in imports(ROOT / "quantkit") if part in covered and name[0] == "quantkit"}
    assert "runtimes" in used
    assert used <= covered


def test_the_bindings_need_only_numpy():
    needed = {name[0] for _, name in imports(ROOT / "bindings" / "quantkit_openvx")}
    assert needed - sys.stdlib_module_names - {"quantkit_openvx"} == {"numpy"}


def test_editors_see_every_public_name():
    stub = ast.parse((ROOT / "quantkit" / "__init__.pyi").read_text())
    listed = {alias.name for node in stub.body if isinstance(node, ast.ImportFrom) for alias in node.names}
    assert listed == set(dir(qk))
    assert all(getattr(qk, name) for name in listed)
