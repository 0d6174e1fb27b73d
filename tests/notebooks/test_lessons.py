import re

import nbformat
import pytest

from tests.notebooks.lessons import LESSONS, blemishes, execute, printed, read, solution_code, tagged

each_lesson = pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)


@each_lesson
def test_a_lesson_runs_and_its_check_accepts_only_the_solution(path):
    notebook = read(path)
    check = tagged(notebook, "check")
    check_again = nbformat.v4.new_code_cell(check.source)
    notebook.cells += [nbformat.v4.new_code_cell(solution_code(notebook)), check_again]
    execute(notebook)
    assert printed(check).startswith("Not yet")
    assert printed(check_again).startswith("Correct")
    assert list(blemishes(notebook)) == []


@each_lesson
def test_a_lesson_is_saved_with_the_clean_outputs_of_one_whole_run(path):
    notebook = read(path)
    nbformat.validate(notebook)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert printed(tagged(notebook, "check")).startswith("Not yet")
    assert list(blemishes(notebook)) == []


def test_each_lesson_links_to_the_next_and_only_to_files_that_exist():
    assert [path.name[:2] for path in LESSONS] == [f"{number:02}" for number in range(1, 10)]
    for path, following in zip(LESSONS, [*LESSONS[1:], None]):
        prose = "\n".join(cell.source for cell in read(path).cells if cell.cell_type == "markdown")
        links = re.findall(r"\]\((?!https:)([^)]+)\)", prose)
        assert [link for link in links if not (path.parent / link).exists()] == []
        assert following is None or following.name in links


def test_noise_large_outputs_and_local_paths_count_as_blemishes():
    texts = [("stderr", "driver noise"), ("stdout", "x" * 200_000), ("stdout", str(LESSONS[0])), ("stdout", "fine")]
    outputs = [nbformat.v4.new_output("stream", name=name, text=text) for name, text in texts]
    notebooks = [nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(outputs=[each])]) for each in outputs]
    assert [any(blemishes(notebook)) for notebook in notebooks] == [True, True, True, False]
