"""No fault ends or hangs the process, or leaves a session giving wrong results."""

import subprocess
import sys
from pathlib import Path

import pytest

needs_posix = pytest.mark.skipif(sys.platform == "win32", reason="Windows has neither fork nor interval timers")


@pytest.mark.sweep(one_in=2)
@pytest.mark.parametrize(
    "scenario",
    [
        pytest.param("interrupts_during_runs", marks=needs_posix),
        pytest.param("an_endless_loop_is_interrupted_or_terminated", marks=needs_posix),
        "eight_threads",
        "failed_allocations",
        "a_lost_device",
        pytest.param("use_after_fork", marks=needs_posix),
        "five_hundred_sessions",
    ],
)
def test_the_process_survives(scenario):
    command = [sys.executable, "-m", "tests.runtime.fault_scenarios", scenario]
    ended = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr[-4000:]
