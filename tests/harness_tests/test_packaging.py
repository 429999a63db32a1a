import os
import subprocess
import sys

from tests.conftest import ROOT


def test_a_wheel_carries_its_configs_and_its_page(tmp_path):
    install = [
        "-m",
        "pip",
        "install",
        "-q",
        "--no-deps",
        "--no-build-isolation",
        "--target",
        "site",
    ]
    subprocess.run([sys.executable, *install, ROOT], cwd=tmp_path, check=True)
    code = (
        "import harness.cli as c; print(c.__file__); c.main(['run', 'suite=demo', 'dry_run=true'])"
    )
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    output = subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path, env=environment, text=True
    )
    assert output.startswith(str(tmp_path / "site"))
    assert "4 datasets, 12 splits" in output
    assert (tmp_path / "site" / "harness" / "report" / "page.html").is_file()
