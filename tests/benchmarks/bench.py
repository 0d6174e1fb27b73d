"""Times ortwgpu beside ONNX Runtime's WebGPU provider.

python -m tests.benchmarks.bench                        rewrites this adapter's tables in docs/performance.md
python -m tests.benchmarks.bench MODEL.onnx ... [--dim sequence_length=128 ...]
"""

import argparse
import functools
import itertools
import math
import re
import statistics
from pathlib import Path

import numpy as np

from tests.benchmarks import chat, decoding, runs
from tests.benchmarks.engines import ENGINES, OURS, PEER_SETTINGS, in_own_process
from tests.oracle import model_from_text

PAGE = Path(__file__).parents[2] / "docs" / "performance.md"
TYPES = "float32", "float16"
PRODUCTS = ((4096, 4096, 4096), (4096, 384, 1536), (128, 384, 1536), (128, 1536, 384), (32, 8192, 64))


def table(header, rows):
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def best_of_peer(results):
    peers = [result for engine, result in results.items() if engine in PEER_SETTINGS]
    if not peers:
        raise SystemExit("ONNX Runtime's WebGPU provider gave no right result. See docs/performance.md for its driver.")
    return runs.Result(*map(min, zip(*peers)))


def both(values, digits):
    """The default device's figure, and Dawn's if it ran."""
    return " / ".join(f"{value:,.{digits}f}" for value in values)


def runs_table(title, workloads, ours):
    rows, ratios = [], []
    for name, workload in workloads.items():
        results = runs.compare(name, workload, [*ours, *PEER_SETTINGS])
        own, peer = runs.Result(*zip(*map(results.get, ours))), best_of_peer(results)
        ratios.append([peer.ms / ms for ms in own.ms])
        times = both(own.ms, 2), f"{peer.ms:.2f}", both(ratios[-1], 1), both(own.start, 1), f"{peer.start:.1f}"
        rows.append([name, *times, f"{max(own.error):.0e}", f"{peer.error:.0e}"])
    means = both(map(statistics.geometric_mean, zip(*ratios)), 1)
    rows.append(["**geometric mean**", "", "", f"**{means}**", *[""] * 4])
    header = "ortwgpu, ms", "peer, ms", "speed-up", "start, s", "peer's start, s", "error", "peer's error"
    return table([title, *header], rows)


def decoding_table(*cases):
    rows = []
    for styles, prompt, count in cases:
        results = decoding.compare(styles, prompt, count)
        peers = {style: best_of_peer(each).ms for style, each in results.items() if len(each) > len(OURS)}
        for style, each in results.items():
            own, peer = [each[engine].ms for engine in OURS], f"{1e3 / peers[style]:.0f}" if style in peers else "fails"
            rates, ratios = both((1e3 / ms for ms in own), 0), both((min(peers.values()) / ms for ms in own), 1)
            rows.append([f"{style}, after {prompt} tokens", rates, peer, ratios])
    return table(["SmolLM2-135M's cache", "ortwgpu, tokens/s", "peer, tokens/s", "over the peer's best"], rows)


def chat_table():
    rows = []
    for size, model, prompts in chat.CASES:
        for prompt in prompts:
            results = chat.compare(model(), prompt)
            own, peer, row = chat.Times(*zip(*map(results.get, OURS))), results[chat.PEER], [f"{size}, {prompt:,}"]
            for figures, theirs, digits in zip(own[:2], peer, (1, 2)):
                row += [both(figures, digits), both([theirs], digits), both((theirs / each for each in figures), 1)]
            rows.append(
                [*row, both(own.first_s, 1), f"{peer.first_s:.1f}", both(own.host_gb, 2), f"{peer.host_gb:.2f}"]
            )
    header = "prompt, ms", "peer", "speed-up", "token, ms", "peer", "speed-up", "first, s", "peer", "host, GB", "peer"
    return table(["decoder, prompt", *header], rows)


def adapter():
    import ortwgpu

    return ortwgpu.InferenceSession(ortwgpu.examples.deep_matmul(4, 4, 4).model).adapter


def products_table():
    import ortwgpu

    def rate(sizes, dtype, device):
        feeds = {
            name: np.random.default_rng(0).normal(size=shape).astype(dtype)
            for name, shape in zip("ab", itertools.pairwise(sizes))
        }
        provider = "WebGpuExecutionProvider", {"device": device}
        session = ortwgpu.InferenceSession(model_from_text("y = MatMul(a, b)", feeds), providers=[provider])
        return 2 * math.prod(sizes) / session.profile(feeds, cold=False).warm.device_us / 1e3

    rows = [
        [
            "x".join(map(str, sizes)),
            *(both((rate(sizes, dtype, device) for device in OURS.values()), 0) for dtype in TYPES),
        ]
        for sizes in PRODUCTS
    ]
    return table(["ortwgpu's MatMul alone, M x K x N", *(f"{dtype}, GFLOP/s by device time" for dtype in TYPES)], rows)


def rewrite_page():
    found = in_own_process(adapter)
    kind, parts = "software" if found.is_software else "hardware", [f"{found.name}, {found.backend}, {found.driver}."]
    for title, workloads in ("real model, batch x length", runs.REAL), ("synthetic model", runs.SYNTHETIC):
        bearable = {name: each for name, each in workloads.items() if not (found.is_software and each.is_heavy)}
        parts.append(runs_table(title, bearable, ["ortwgpu"] if found.is_software else OURS))
    if not found.is_software:  # there, the peer takes minutes to compile the decoder's shaders
        styles = list(decoding.STYLES)
        parts += [
            decoding_table((styles, 128, 64), (styles[:1], 896, 32)),
            chat_table(),
            in_own_process(products_table),
        ]
    tables = "\n\n".join(parts)
    print(f"\n{tables}")
    between_marks = rf"(?s)(?<=<!-- {kind} -->\n).*?(?=<!-- end -->)"
    PAGE.write_text(re.sub(between_marks, lambda _: f"\n{tables}\n\n", PAGE.read_text("utf-8")), "utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", help="ONNX files")
    parser.add_argument("--dim", action="append", default=[], metavar="NAME=SIZE", help="the size of a free dimension")
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    parser.add_argument("--tolerance", type=float, default=1e-2, help="relative L2 error")
    arguments = parser.parse_args()
    sizes = {name: int(size) for name, _, size in (each.rpartition("=") for each in arguments.dim)}
    for path in arguments.models:
        feeds = functools.partial(in_own_process, runs.example_feeds, path, sizes)
        runs.compare(Path(path).name, runs.Workload(path.__str__, feeds, arguments.tolerance), arguments.engines)
    if not arguments.models:
        rewrite_page()


if __name__ == "__main__":
    main()
