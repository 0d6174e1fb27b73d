"""Prints the CPU time of opening and showing a session at about 600 and 6,000 nodes. Linear growth is a ratio of 10.

python tests/benchmarks/scaling.py
"""

import gc
import time

import ortwgpu


def seconds_of(action):
    gc.collect()  # or a step may pay for the garbage of the one before
    began = time.process_time()
    result = action()
    return time.process_time() - began, result


def measure(layers):
    model = ortwgpu.examples.transformer(layers=layers, width=16, heads=2).model
    creation, session = seconds_of(lambda: ortwgpu.InferenceSession(model))
    text, _ = seconds_of(lambda: repr(session))
    html, _ = seconds_of(session._repr_html_)
    return len(model.graph.node), creation, text, html


def main():
    one, two = measure(1)[0], measure(2)[0]  # which also pays for imports and the device
    small, large = (measure(round((nodes - one) / (two - one)) + 1) for nodes in (600, 6000))
    print(f"{'':6}{'nodes':>8}{'creation':>10}{'text':>10}{'HTML':>10}")
    for nodes, *times in (small, large):
        print(f"{'':6}{nodes:8}" + "".join(f"{seconds:9.3f}s" for seconds in times))
    print(f"{'ratio':6}{large[0] / small[0]:8.1f}" + "".join(f"{b / a:10.1f}" for a, b in zip(small[1:], large[1:])))


if __name__ == "__main__":
    main()
