"""Works through a lesson in one kernel, as a student at a desktop does."""

import ast
import contextlib
import threading

import nbformat
import psutil
from nbclient import NotebookClient

from tests.devices.browser import PATIENCE_S, chromium_at
from tests.notebooks.desktop import desktop
from tests.notebooks.lessons import ROOT, WIDGET, printed, tagged


class Student:
    def __init__(self, client):
        self._client, self.notebook = client, client.nb
        self.peak_bytes = 0
        """Of the kernel and the processes that it starts, together. A browser would be on the student's computer."""

    def run_all(self):
        for index, cell in enumerate(self.notebook.cells):
            if cell.cell_type == "code":
                self._client.execute_cell(cell, index, execution_count=self._client.code_cells_executed + 1)
        # Widgets and progress bars die with their kernel. Our widgets leave a still picture, which stays.
        for cell in self.notebook.cells:
            if cell.cell_type == "code":
                cell.outputs = [output for output in cell.outputs if WIDGET not in output.get("data", {})]

    def run(self, code):
        """What the code prints, in a new cell that is deleted afterwards."""
        cell = nbformat.v4.new_code_cell(code)
        self.notebook.cells.append(cell)
        try:
            self._client.execute_cell(cell, len(self.notebook.cells) - 1)
        finally:
            self.notebook.cells.pop()
        return printed(cell)

    def evaluate(self, expression):
        return ast.literal_eval(self.run(f"print(repr({expression}))").splitlines()[-1])

    def answer(self, code):
        """The check's verdict on this version of the exercise cell."""
        self.run(code)
        return self.run(tagged(self.notebook, "check").source)

    @contextlib.contextmanager
    def with_a_browser(self):
        """The lesson's `connect_browser` then finds this link open. Chromium stands for the student's own computer."""
        self.run("import ortwgpu; _link = ortwgpu.connect_browser()")
        with chromium_at(self.evaluate("_link.url")):
            assert self.evaluate(f"_link.wait({PATIENCE_S}) is not None")
            yield

    def _watch_memory(self, done):
        kernel = psutil.Process(self._client.km.provisioner.pid)
        while not done.wait(0.3):
            with contextlib.suppress(psutil.NoSuchProcess):
                own = [each for each in [kernel, *kernel.children(recursive=True)] if "chrom" not in each.name()]
                # Linux can share out the libraries that several processes have loaded.
                held = sum(getattr(used, "pss", used.rss) for used in map(psutil.Process.memory_full_info, own))
                self.peak_bytes = max(self.peak_bytes, held)


@contextlib.contextmanager
def studying(notebook):
    client = NotebookClient(
        notebook,
        timeout=600,
        record_timing=False,
        store_widget_state=False,
        coalesce_streams=True,
        resources={"metadata": {"path": ROOT / "notebooks"}},
    )
    student, done = Student(client), threading.Event()
    with desktop() as environment:
        # Lesson 7 plants a shader key conflict, which must stay out of a dump of the whole test run.
        environment.pop("ORT_WEBGPU_EP_SHADER_DUMP_FILE", None)
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # or every kernel compiles the package again
        with client.setup_kernel(env=environment):
            watcher = threading.Thread(target=student._watch_memory, args=[done])
            watcher.start()
            try:
                yield student
            finally:
                done.set()
                watcher.join()
