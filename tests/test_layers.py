"""import-linter checks the layers, and ruff the use of private attributes. This is the rest."""

import ast
from pathlib import Path

import crgnn

ROOT = Path(crgnn.__file__).parent


def foreign_private_imports(source, package):
    """Those of a name with a leading underscore from outside the top-level package."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            start = [node.module] if isinstance(node, ast.ImportFrom) else []
            for path in (".".join([*start, alias.name]) for alias in node.names):
                own = path.startswith(f"crgnn.{package}.") or (package, path) == ("ops", "crgnn._C")
                if path.startswith("crgnn.") and "._" in path and not own:
                    yield path


def test_no_package_imports_anothers_private_names():
    planted = "from crgnn.ops import _native\nimport crgnn.ops._cpu\nfrom crgnn.nn.gcn import _X"
    assert list(foreign_private_imports(planted, "nn")) == ["crgnn.ops._native", "crgnn.ops._cpu"]
    for file in ROOT.rglob("*.py"):
        package = file.relative_to(ROOT).parts[0].removesuffix(".py")
        assert not list(foreign_private_imports(file.read_text(), package)), file
