import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder into which pip has installed the project's wheel, and nothing else."""
    folder = tmp_path_factory.mktemp("site")
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-compile"]
    subprocess.run([*install, "--target", folder, ROOT], check=True)
    return folder


def files_of(package):
    return {path.relative_to(package) for path in package.rglob("*.*") if path.suffix != ".pyc"}


def test_the_wheel_holds_the_whole_package_and_runs_outside_the_checkout(site, tmp_path):
    assert files_of(site / "ortwgpu") == files_of(ROOT / "ortwgpu")
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"bin", "ortwgpu"}
    smoke = [sys.executable, Path(__file__).with_name("smoke.py")]
    environment = os.environ | {"PYTHONPATH": str(site)}
    result = subprocess.run(smoke, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert Path(result.stdout.strip()) == site / "ortwgpu"
