"""Finds the lessons, and reads their parts.

A lesson's exercise is three tagged cells: "exercise" (code for the reader to change), "check" (code that prints a
verdict) and "solution" (markdown that folds away a replacement for the exercise cell).
"""

import json
import os
import re
import sys
import tempfile
from pathlib import Path

import nbformat

ROOT = Path(__file__).parents[2]
LESSONS = sorted((ROOT / "notebooks").glob("*.ipynb"))
LARGEST_OUTPUT_BYTES = 120_000
WIDGET = "application/vnd.jupyter.widget-view+json"


def read(path):
    return nbformat.read(path, as_version=4)


def tagged(notebook, tag):
    [cell] = [cell for cell in notebook.cells if tag in cell.metadata.get("tags", ())]
    return cell


def solution_code(notebook):
    [code] = re.findall(r"```python\n(.*?)```", tagged(notebook, "solution").source, re.DOTALL)
    return code


def printed(cell):
    return "".join(output.text for output in cell.outputs if output.output_type == "stream")


def blemishes(notebook):
    """What a reader of the saved outputs should not meet."""
    local_paths = [f"{folder}{os.sep}" for folder in (ROOT, Path.home(), sys.prefix, tempfile.gettempdir())]
    if "widgets" in notebook.metadata:
        yield "the notebook holds the state of its widgets"
    for cell in notebook.cells:
        for output in cell.get("outputs", ()):
            where, saved = f"cell {cell.execution_count}", json.dumps(output, ensure_ascii=False)
            if output.output_type == "error" or output.get("name") == "stderr":
                yield f"{where} has an error or a warning: {saved[:300]}"
            if len(saved.encode()) > LARGEST_OUTPUT_BYTES:
                yield f"{where} has an output of {len(saved.encode()):,} bytes"
            if WIDGET in output.get("data", {}):
                yield f"{where} has a widget, which shows nothing without its kernel"
            if "127.0.0.1" in saved:
                yield f"{where} shows a link's address, which holds its secret"
            yield from (f"{where} shows the path {path}" for path in local_paths if re.search(_whole(path), saved))


def _whole(path):
    """Nodes' names have slashes too, and a part of one may be spelled like a folder."""
    return rf"(?<!\w){re.escape(path)}"
