"""What import-linter cannot check about the source's design."""

import ast
from collections import defaultdict

from support.fleet import TESTS

SOURCE = TESTS.parent / "src" / "fairkiq"


def nodes():
    for path in SOURCE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            yield path.relative_to(SOURCE).as_posix(), node


def test_no_two_classes_share_a_name():
    places = defaultdict(list)
    for path, node in nodes():
        if isinstance(node, ast.ClassDef):
            places[node.name].append(path)
    assert len(places) > 100
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}
