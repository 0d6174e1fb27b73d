"""Executes the lessons and saves their outputs: `python -m tests.notebooks.refresh`, or `... refresh 01 07`."""

import sys

import nbformat

from tests.notebooks.lessons import LESSONS, blemishes, read
from tests.notebooks.student import studying


def main(prefixes):
    chosen = [path for path in LESSONS if path.name.startswith(tuple(prefixes) or "")]
    if not chosen:
        sys.exit(f"No lesson's name starts with {' or '.join(prefixes)}.")
    for path in chosen:
        notebook = read(path)
        with studying(notebook) as student:
            student.run_all()
        if problems := list(blemishes(notebook)):
            sys.exit("\n".join([f"{path.name} is not saved:", *problems]))
        nbformat.write(notebook, path)
        print(f"Refreshed {path.name}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
