"""Fails if the top-level modules of any crate import each other in a cycle."""

import re
import sys
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

TEST_MODULES = {"tests", "mutator"}


def read_code(path: Path) -> str:
    """Returns the Rust source at `path`, without comments and unit tests."""
    source = path.read_text().split("#[cfg(test)]\nmod tests")[0]
    return re.sub(r"//.*", "", source)


def map_names_to_modules(crate_root: Path) -> dict[str, str]:
    """Maps each name at the crate's root, a module or a re-export, to its top-level module."""
    code = read_code(crate_root)
    modules = set(re.findall(r"\bmod (\w+);", code)) - TEST_MODULES
    owners = {module: module for module in modules}
    for module, items in re.findall(r"use (?:self::|crate::)?(\w+)::([^;]*);", code):
        if module in modules:
            for name in re.findall(r"\w+", items):
                owners.setdefault(name, module)
    return owners


def list_imported_names(path: Path) -> list[str]:
    """Lists the first segment of each `crate::` path in the file."""
    names: list[str] = []
    for target in re.findall(r"(?<!\$)crate::(\{[^;]*\}|\w+)", read_code(path)):
        flattened = re.sub(r"::\{[^}]*\}", "", target)
        names += re.findall(r"(?:^|[{,])\s*(\w+)", flattened)
    return names


def build_import_graph(crate_root: Path) -> dict[str, set[str]]:
    owners = map_names_to_modules(crate_root)
    graph: dict[str, set[str]] = {module: set() for module in owners.values()}
    for path in crate_root.parent.rglob("*.rs"):
        parts = path.relative_to(crate_root.parent).with_suffix("").parts
        if parts[0] in graph and TEST_MODULES.isdisjoint(parts):
            imported = {owners[name] for name in list_imported_names(path) if name in owners}
            graph[parts[0]] |= imported - {parts[0]}
    return graph


def main() -> int:
    repository = Path(__file__).parent.parent
    exit_status = 0
    for crate_root in [*repository.glob("*/src/lib.rs"), *repository.glob("*/src/main.rs")]:
        try:
            TopologicalSorter(build_import_graph(crate_root)).prepare()
        except CycleError as error:
            cycle = " <- ".join(error.args[1])
            print(f"{crate_root.relative_to(repository)}: import cycle: {cycle}")
            exit_status = 1
    return exit_status


if __name__ == "__main__":
    sys.exit(main())
