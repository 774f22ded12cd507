import subprocess
import sys
import zipfile

import pytest
from support.fleet import TESTS

from fairkiq.job.util.extras import EXTRAS

ROOT = TESTS.parent


def test_the_wheel_has_every_file_and_runs_the_demo(fleet, tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        files = (path for path in (ROOT / "src").rglob("*.*") if path.suffix != ".pyc")
        assert {str(path.relative_to(ROOT / "src")) for path in files} <= set(wheel.namelist())
    where = fleet.python(
        "-c", "import fairkiq; print(fairkiq.__file__)", PYTHONPATH=str(tmp_path / "site")
    )
    assert (where.wait(), where.log.startswith(str(tmp_path))) == (0, True)
    assert fleet.fairkiq("demo", PYTHONPATH=str(tmp_path / "site"), FAIRKIQ_URL=None).wait() == 0


@pytest.mark.parametrize(
    ("extra", "use"),
    [
        ("web", "main(['web'])"),
        ("prometheus", "main(['worker', 'a', '--metrics-port', '1'])"),
        ("django", "import fairkiq.contrib.django"),
        ("sqlalchemy", "import fairkiq.contrib.sqlalchemy"),
        ("otel", "App().metrics.opentelemetry()"),
        ("sentry", "App().metrics.sentry()"),
    ],
)
def test_a_missing_extra_says_how_to_install_it(fleet, extra, use):
    hide = f"import sys; sys.modules.update(dict.fromkeys({list(EXTRAS[extra])}))"
    run = fleet.python(
        "-c", f"{hide}; from fairkiq import App; from fairkiq.cli.main import main; {use}"
    )
    assert run.wait() == 1
    assert run.log.splitlines()[-1].endswith(
        f"`{extra}` extra: pip install {' '.join(EXTRAS[extra].values())}"
    )
