"""Prints what users install with quantkit and the given extras, each pinned to its floor."""

import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = [project["optional-dependencies"][name] for name in sys.argv[1].split(",")]
for requirements in project["dependencies"], *extras:
    for requirement in requirements:
        versions, separator, marker = requirement.partition(";")
        if ">=" not in versions:
            sys.exit(f"pyproject.toml gives no floor for {requirement}")
        print(versions.replace(">=", "==") + separator + marker)
