import os

import pytest


def lacking(program):
    """In CI every program is there, so that no test is passed over."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
