"""Installs the project outside the checkout with the oldest and the newest versions that it declares, and tests it.

The oldest gets a wheel, and the newest the last commit by its git URL. Run it with `make versions`.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
TESTS = ["tests/test_session.py", "tests/graph", "tests/providers/cpu", "tests/display", "-k", "not in_jupyterlab"]
"""Those that lean most on numpy, onnx and the display libraries."""
TOOLS = "beautifulsoup4 onnxruntime onnxruntime-ep-webgpu pandas playwright psutil pytest scikit-learn<1.10 skl2onnx"
"""Not the extra `test`, which would replace the oldest versions."""


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)


def check(folder, python, resolution, project):
    print(f"Python {python}, {resolution} dependencies, from {project}", flush=True)
    uv("venv", "--python", python, folder)
    interpreter = folder / "bin" / "python"
    install = "pip", "install", "--python", interpreter
    uv(*install, "--resolution", resolution, "--requirement", ROOT / "pyproject.toml")
    uv(*install, project)
    subprocess.run([interpreter, ROOT / "tests/packaging/smoke.py"], cwd=folder, check=True)
    uv(*install, *TOOLS.split())
    return subprocess.run([interpreter, "-m", "pytest", "-q", "--tb=short", *TESTS], cwd=ROOT).returncode


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("oldest", nargs="?", default="3.11", help="a Python version, or an interpreter's path")
    parser.add_argument("newest", nargs="?", default="3.14")
    pythons = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        uv("build", "--out-dir", folder, ROOT)
        oldest = check(folder / "oldest", pythons.oldest, "lowest-direct", next(folder.glob("*.whl")))
        newest = check(folder / "newest", pythons.newest, "highest", f"git+{ROOT.as_uri()}")
    return oldest or newest


if __name__ == "__main__":
    sys.exit(main())
