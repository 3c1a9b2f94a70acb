"""Build colpali-rag-light from the full project's own metadata and files, so that the two cannot drift."""

import runpy
import tomllib
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.builders.wheel import WheelBuilder
from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

# torch, what brings it in, and what only a local model uses.
LEFT_OUT = {
    "accelerate",
    "colpali-engine",
    "peft",
    "safetensors",
    "sentence-transformers",
    "torch",
    "torchvision",
    "transformers",
}
PLATFORMS = "deploy/platforms.py"
IN_SDIST = "full"  # An sdist cannot reach outside itself, so it carries the full project in this folder.


def full_project(root: str) -> Path:
    carried = Path(root, IN_SDIST)
    return carried if carried.is_dir() else Path(root).resolve().parents[1]


def lighten(requirements: list[str]) -> list[str]:
    kept = []
    for requirement in map(Requirement, requirements):
        name = canonicalize_name(requirement.name)
        if name == "colpali-rag":  # An extra that gathers other extras.
            requirement.name = "colpali-rag-light"
        if name not in LEFT_OUT:
            kept.append(str(requirement))
    return kept


class Metadata(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        source = full_project(self.root)
        full = tomllib.loads((source / "pyproject.toml").read_text("utf-8"))["project"]
        if unlisted := full.keys() - metadata.keys() - set(metadata["dynamic"]):
            raise ValueError(f"Add {sorted(unlisted)} to `dynamic` in deploy/light/pyproject.toml.")
        extras = {name: lighten(each) for name, each in full["optional-dependencies"].items()}
        # Only what is left out needs a cap on Python.
        floor = [str(each) for each in SpecifierSet(full["requires-python"]) if not each.operator.startswith("<")]
        light = full | {
            "requires-python": ",".join(floor),
            "description": f"{full['description']} (without torch, for a model that is served)",
            "readme": {"text": (source / full["readme"]).read_text("utf-8"), "content-type": "text/markdown"},
            "dependencies": lighten(full["dependencies"]),
            "optional-dependencies": extras,
        }
        metadata.update({field: light[field] for field in metadata["dynamic"]})


class Files(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        source = full_project(self.root)
        files = list(WheelBuilder(str(source)).recurse_included_files())
        if self.target_name == "sdist":
            names = [file.relative_path for file in files] + ["pyproject.toml", "README.md", "LICENSE", PLATFORMS]
            build_data["force_include"].update({str(source / name): f"{IN_SDIST}/{name}" for name in names})
        else:
            runpy.run_path(str(source / PLATFORMS))["require"](needs_torch=False)
            build_data["force_include"].update({file.path: file.distribution_path for file in files})
            build_data["extra_metadata"][str(source / "LICENSE")] = "LICENSE"
