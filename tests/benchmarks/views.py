"""Prints the time of the explorer's toggles on the small examples, and the time and size of a model's views.

python tests/benchmarks/views.py MODEL.onnx

The aims are 300 ms for a toggle, and 2 s and about 100 KB for a view. Times are the kernel's, without the browser's.
"""

import argparse
import functools
import statistics
import time

import ortwgpu

EXAMPLES = ("one_fallback", "mlp", "softmax_chain", "branches", "conv_net", "transformer")
ROUNDS = 3


def timed(action, *arguments):
    """Milliseconds of wall time and of CPU time in all threads, and the result."""
    wall, cpu = time.perf_counter(), time.process_time()
    result = action(*arguments)
    return 1e3 * (time.perf_counter() - wall), 1e3 * (time.process_time() - cpu), result


OTHER_SETTINGS = {
    "providers": ["CPUExecutionProvider"],
    "deterministic": True,
    "capture": False,
    "split_k": "ordered",
    "layout": "NCHW",
    "level": "disable all",
}


def toggles(explorer):
    """Each control goes to another value and back."""
    first = vars(explorer.settings)
    pairs = ((name, value) for name, other in OTHER_SETTINGS.items() for value in (other, first[name]))
    return [functools.partial(explorer.change, **{name: value}) for name, value in pairs]


def print_toggles():
    print(f"{'toggle, ms':16}{'median':>10}{'its CPU':>10}{'slowest':>10}{'slowest first use':>20}")
    for name in EXAMPLES:
        changes = toggles(ortwgpu.explore(getattr(ortwgpu.examples, name)()))
        first_use = max(timed(change)[0] for change in changes)  # which may compile shaders
        wall, cpu, _ = zip(*(timed(change) for change in changes * ROUNDS))
        print(f"{name:16}{statistics.median(wall):10.0f}{statistics.median(cpu):10.0f}", end="")
        print(f"{max(wall):10.0f}{first_use:20.0f}")


def print_views(path):
    session = ortwgpu.InferenceSession(path)
    loaded = session.stages["loaded"]
    print(f"{f'{len(loaded.nodes)} nodes':16}{'ms':>10}{'CPU ms':>10}{'KB':>10}")
    for name, shown in {"session": session, "loaded stage": loaded}.items():
        wall, cpu, html = timed(shown._repr_html_)
        print(f"{name:16}{wall:10.0f}{cpu:10.0f}{len(html.encode()) / 1e3:10.0f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="an .onnx file, such as MiniLM's")
    print_views(parser.parse_args().model)  # first, so that it pays for the imports as a user's first view does
    print()
    print_toggles()


if __name__ == "__main__":
    main()
