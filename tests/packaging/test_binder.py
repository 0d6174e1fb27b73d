import json
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_landing_page_is_the_first_lesson():
    workspace = json.loads((ROOT / "binder/workspace.json").read_text())["data"]
    landing = workspace[workspace["layout-restorer:data"]["main"]["current"]]["data"]["path"]
    assert ROOT / landing == min(ROOT.glob("notebooks/*.ipynb"))


def test_start_caps_threads_but_leaves_the_driver_two():
    command = [ROOT / "binder/start", "printenv", "OPENBLAS_NUM_THREADS", "LP_NUM_THREADS"]
    assert subprocess.check_output(command, text=True).split() == ["1", "2"]
