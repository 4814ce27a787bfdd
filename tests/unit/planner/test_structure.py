"""The rules of docs/architecture.md that import-linter cannot see."""

import ast
import re
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[3]
PLANNER = ROOT / "admission/planner"
SOURCES = [path for name in ("admission", "tidegate", "webhooks") for path in (ROOT / name).rglob("*.py")]
INSIDE = {path: ast.parse(path.read_text()) for path in SOURCES if PLANNER in path.parents}


def where(path, node):
    return f"{path.relative_to(ROOT)}:{node.lineno}"


def is_self(node):
    return isinstance(node, ast.Name) and node.id == "self"


def declared_in(tree):
    """The names of the fields of a module's classes."""
    for kind in (node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)):
        yield from (each.target.id for each in kind.body if isinstance(each, ast.AnnAssign))
        for node in ast.walk(kind):
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and is_self(node.value):
                yield node.attr


def written_in(tree):
    """The fields of other objects that a module sets, or sets an item of."""
    for node in ast.walk(tree):
        if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            while isinstance(node, ast.Subscript):
                node = node.value
            if isinstance(node, ast.Attribute) and not is_self(node.value):
                yield node


def test_the_planner_names_no_job_kind_operator_or_runtime():
    words = re.compile("mpijob|launcher|mpi.operator|horovod", re.IGNORECASE)
    assert [path.name for path in INSIDE if words.search(path.read_text())] == []


def test_a_field_is_set_only_by_the_module_that_declares_it():
    owners = defaultdict(set)
    for path, tree in INSIDE.items():
        for name in declared_in(tree):
            owners[name].add(path)
    written = [(path, node) for path, tree in INSIDE.items() for node in written_in(tree)]
    assert written and [where(path, node) for path, node in written if path not in owners[node.attr]] == []


def test_only_the_quota_package_computes_with_guarantees_limits_and_weights():
    found = {
        where(path, node)
        for path, tree in INSIDE.items()
        if path.parent.name != "quota"
        for node in ast.walk(tree)
        if isinstance(node, ast.BinOp | ast.Compare)
        for operand in ast.iter_child_nodes(node)
        if isinstance(operand, ast.Attribute) and operand.attr in ("guaranteed", "limit", "weight")
    }
    assert found == set()


def test_nothing_outside_the_planner_reaches_through_the_view():
    reaching = re.compile(r"view\._")
    assert [path.name for path in SOURCES if path not in INSIDE and reaching.search(path.read_text())] == []
