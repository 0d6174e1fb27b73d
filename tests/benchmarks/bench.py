"""Times ortwgpu beside ONNX Runtime's WebGPU provider.

python -m tests.benchmarks.bench                        rewrites this adapter's tables in docs/performance.md
python -m tests.benchmarks.bench MODEL.onnx ... [--dim sequence_length=128 ...]
"""

import argparse
import functools
import re
import statistics
from pathlib import Path

from tests.benchmarks import decoding, runs
from tests.benchmarks.engines import ENGINES, PEER_SETTINGS, in_own_process

PAGE = Path(__file__).parents[2] / "docs" / "performance.md"
PRODUCTS = ((4096, 4096, 4096), (4096, 384, 1536), (128, 384, 1536), (128, 1536, 384), (32, 8192, 64))


def table(header, rows):
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def best_of_peer(results):
    peers = [result for engine, result in results.items() if engine in PEER_SETTINGS]
    if not peers:
        raise SystemExit("ONNX Runtime's WebGPU provider gave no right result. See docs/performance.md for its driver.")
    return runs.Result(*map(min, zip(*peers)))


def runs_table(title, workloads, engines):
    rows, ratios = [], []
    for name, workload in workloads.items():
        results = runs.compare(name, workload, engines)
        ours, peer = results["ortwgpu"], best_of_peer(results)
        ratios.append(peer.ms / ours.ms)
        times = f"{ours.ms:.2f}", f"{peer.ms:.2f}", f"{ratios[-1]:.1f}", f"{ours.start:.1f}", f"{peer.start:.1f}"
        rows.append([name, *times, f"{ours.error:.0e}", f"{peer.error:.0e}"])
    rows.append(["**geometric mean**", "", "", f"**{statistics.geometric_mean(ratios):.1f}**", *[""] * 4])
    header = "ortwgpu, ms", "peer, ms", "speed-up", "start, s", "peer's start, s", "error", "peer's error"
    return table([title, *header], rows)


def decoding_table(*cases):
    rows = []
    for styles, prompt, count in cases:
        results = decoding.compare(styles, prompt, count)
        best = min(best_of_peer(each).ms for each in results.values() if len(each) > 1)
        for style, each in results.items():
            ours, peer = each["ortwgpu"].ms, f"{1e3 / best_of_peer(each).ms:.0f}" if len(each) > 1 else "fails"
            rows.append([f"{style}, after {prompt} tokens", f"{1e3 / ours:.0f}", peer, f"{best / ours:.1f}"])
    return table(["SmolLM2-135M's cache", "ortwgpu, tokens/s", "peer, tokens/s", "over the peer's best"], rows)


def adapter():
    import ortwgpu

    return ortwgpu.InferenceSession(ortwgpu.examples.deep_matmul(4, 4, 4).model).adapter


def products_table():
    import ortwgpu

    rows = []
    for m, k, n in PRODUCTS:
        model, feeds = ortwgpu.examples.deep_matmul(m, k, n)
        profile = ortwgpu.InferenceSession(model).profile(feeds, cold=False)
        rows.append([f"{m}x{k}x{n}", f"{2 * m * k * n / profile.warm.device_us / 1e3:,.0f}"])
    return table(["ortwgpu's MatMul alone, M x K x N", "GFLOP/s by device time"], rows)


def rewrite_page():
    found = in_own_process(adapter)
    kind, parts = "software" if found.is_software else "hardware", [f"{found.name}, {found.backend}, {found.driver}."]
    for title, workloads in ("real model, batch x length", runs.REAL), ("synthetic model", runs.SYNTHETIC):
        bearable = {name: each for name, each in workloads.items() if not (found.is_software and each.is_heavy)}
        parts.append(runs_table(title, bearable, ["ortwgpu", *PEER_SETTINGS]))
    if not found.is_software:  # there, the peer takes minutes to compile the decoder's shaders
        styles = list(decoding.STYLES)
        parts += [decoding_table((styles, 128, 64), (styles[:1], 896, 32)), in_own_process(products_table)]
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
