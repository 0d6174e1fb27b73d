import http.server
import os
import re
import subprocess
import sys
import threading

import nbformat
import pytest

from tests.notebooks.lessons import LESSONS, ROOT, blemishes, printed, read, solution_code, tagged
from tests.notebooks.mistakes import MISTAKES
from tests.notebooks.student import studying

BINDER_BYTES = 10**9
NEED_THE_HUB = "09", "13"
RUNS = {"03": (1, 1), "07": (1, 1), "10": (1, 1), "13": (1, 0)}
"""On the native device and in a browser, where that is not twice and never."""
NOTE_CONNECTIONS = """
import sys
_connections = []
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and _connections.append(event))
"""

each_lesson = pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)


def run_all_and_solve(student, times, in_browser):
    for _ in range(times):
        student.run_all()
        assert student.evaluate("link.adapter is not None") == in_browser
        assert list(blemishes(student.notebook)) == []
        assert printed(tagged(student.notebook, "check")).startswith("Not yet")
        assert student.answer(solution_code(student.notebook)).startswith("Correct")


@each_lesson
def test_a_lesson_runs_again_and_accepts_only_the_solution(path, request, record_property):
    notebook, number = read(path), path.name[:2]
    runs = (2, 2) if request.config.getoption("exhaustive") else RUNS.get(number, (2, 0))
    solution = solution_code(notebook)
    with studying(notebook) as student:  # one kernel for both devices, since its imports take longer than a lesson
        student.run(NOTE_CONNECTIONS)
        run_all_and_solve(student, runs[0], in_browser=False)
        for right, wrong, hint in MISTAKES[number]:
            assert right in solution
            verdict = student.answer(solution.replace(right, wrong))
            assert verdict.startswith("Not yet") and hint in verdict, wrong
        if runs[1]:
            with student.with_a_browser():
                run_all_and_solve(student, runs[1], in_browser=True)
        assert number in NEED_THE_HUB or student.evaluate("_connections") == []
    record_property("peak_bytes", student.peak_bytes)
    assert 0 < student.peak_bytes < BINDER_BYTES


@each_lesson
def test_a_lesson_is_saved_with_the_clean_outputs_of_one_whole_run(path):
    notebook = read(path)
    nbformat.validate(notebook)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert printed(tagged(notebook, "check")).startswith("Not yet")
    assert list(blemishes(notebook)) == []


class SchoolFilter(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_error(403)

    do_GET = do_HEAD


def test_an_unreachable_hub_gets_a_sentence_and_no_traceback(tmp_path):
    """A port that is closed gives the same, but only after the library has tried for 23 seconds."""
    command = [sys.executable, "-m", "IPython", "-c", "import course; course.minilm_file('tokenizer.json')"]
    environment = os.environ | dict.fromkeys(("HF_HOME", "HF_HUB_CACHE", "IPYTHONDIR"), str(tmp_path))
    with http.server.HTTPServer(("127.0.0.1", 0), SchoolFilter) as hub:
        threading.Thread(target=hub.serve_forever).start()
        environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "no_proxy": "127.0.0.1"}
        done = subprocess.run(command, cwd=ROOT / "notebooks", env=environment, capture_output=True, check=False)
        hub.shutdown()
    assert b"Check the connection" in done.stdout and b"Traceback" not in done.stdout + done.stderr


def test_each_lesson_links_to_the_next_and_only_to_files_that_exist():
    assert [path.name[:2] for path in LESSONS] == [f"{number:02}" for number in range(1, 14)]
    for path, following in zip(LESSONS, [*LESSONS[1:], None]):
        prose = "\n".join(cell.source for cell in read(path).cells if cell.cell_type == "markdown")
        links = re.findall(r"\]\((?!https:)([^)]+)\)", prose)
        assert [link for link in links if not (path.parent / link).exists()] == []
        assert following is None or following.name in links


def test_the_first_lesson_and_the_teachers_page_list_every_lesson():
    for page in LESSONS[0], ROOT / "docs/teaching.md":
        assert [path.name for path in LESSONS[1:] if path.name not in page.read_text(encoding="utf-8")] == []


def test_noise_large_outputs_local_paths_and_secrets_count_as_blemishes():
    shown = ["x" * 200_000, str(LESSONS[0]), "http://127.0.0.1:4000/#secret", "fine"]
    texts = [("stderr", "driver noise"), *(("stdout", text) for text in shown)]
    outputs = [nbformat.v4.new_output("stream", name=name, text=text) for name, text in texts]
    notebooks = [nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(outputs=[each])]) for each in outputs]
    assert [any(blemishes(notebook)) for notebook in notebooks] == [True, True, True, True, False]
