"""What import-linter cannot check about the source's design."""

import ast
import re
from collections import defaultdict

import pytest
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


@pytest.mark.parametrize("page", ["CONTRIBUTING.md", "docs/architecture.md"])
def test_the_guides_name_files_that_exist(page):
    named = set(
        re.findall(r"`(\w+/[\w/]*(?:\.py|\.lua|\.md)?)`", (TESTS.parent / page).read_text())
    )
    roots = (SOURCE, TESTS.parent, SOURCE / "store" / "redis")
    assert len(named) > 20
    assert {path for path in named if not any((root / path).exists() for root in roots)} == set()
