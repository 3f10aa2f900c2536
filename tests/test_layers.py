"""Imports run one way, those inside functions included."""

import ast

import pytest
from run_tools import ROOT

# A part may import itself and the parts on earlier lines.
LAYERS = [
    {"errors"},
    {"registry", "access", "seeding", "plain_data", "schedules", "stopping"},
    {"definitions"},
    {"config", "graph"},
    {"envs"},
    {"models"},
    {"objectives", "data", "serving"},
    {"datasets", "distributed"},
    {"training"},
    {"deploy"},
    {"planning", "recipes", "listing"},
    {"experiments"},
    {"skills", "llm"},
    {"reports"},
    {"launch"},
    {"commands"},
    {"cli"},
    {"__init__", "__main__"},
]
PACKAGE = ROOT / "torchrl_ext"
FILES = sorted(str(path.relative_to(PACKAGE)) for path in PACKAGE.rglob("*.py"))


def imported_parts(file):
    for node in ast.walk(ast.parse((PACKAGE / file).read_text(encoding="utf-8"))):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{file} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        for package, part, *_ in (f"{name}.__init__".split(".") for name in names):
            if package == "torchrl_ext":
                yield part


@pytest.mark.parametrize("part", sorted({file.split("/")[0].removesuffix(".py") for file in FILES}))
def test_a_part_imports_only_from_the_layers_below_it(part):
    levels = [level for level, layer in enumerate(LAYERS) if part in layer]
    assert levels, f"Give {part} a place in LAYERS."
    allowed = {part}.union(*LAYERS[: levels[0]])
    own = [file for file in FILES if file.startswith((f"{part}/", f"{part}.py"))]
    assert [(f, used) for f in own for used in imported_parts(f) if used not in allowed] == []
