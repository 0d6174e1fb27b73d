"""`python -m tests.devices.shaders_in_chromium DUMP`: does Chromium's compiler accept every shader of a dump?

It is stricter than wgpu's. Validating a shader takes it milliseconds, so this can cover all that the suite generated,
the kernels for hardware GPUs included, which would take its software adapter minutes to run.
"""

import re
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from ortwgpu.devices.tape import with_subgroups_enabled
from ortwgpu.providers.webgpu.codegen.shaders import without_int64
from tests.devices.browser import WEBGPU_FLAGS, chromium_path

FIRST_ERRORS = """async (sources) => {
    const adapter = await navigator.gpu.requestAdapter();
    const device = await adapter.requestDevice({ requiredFeatures: ["subgroups"] });
    const errors = [];
    for (const code of sources) {
        device.pushErrorScope("validation");
        device.createShaderModule({ code });
        errors.push(device.popErrorScope().then((error) => error?.message));
    }
    return Promise.all(errors);
}"""


def built_in_shaders(dump):
    """The keys, by source. Not tests' own kernels, which may be wrong on purpose, nor those for tensor cores."""
    blocks = re.findall(r'Key="([^\n]*)"\] Start ===\n\n(.*?)\n=== WebGPU Shader code', dump, re.DOTALL)
    return {source: key for key, source in blocks if "text=#" not in key and "subgroup_matrix" not in source}


def as_chromium_gets_it(source):
    """Its software adapter has no `shader-f16`, so f32 stands in for that."""
    source = without_int64(source)
    if "enable f16;" in source:
        source = source.replace("enable f16;", "") + "alias f16 = f32;"
    return with_subgroups_enabled(source)


def first_errors(sources):
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        blank = Path(folder, "blank.html")  # WebGPU needs a secure context, which a file is
        blank.touch()
        page = playwright.chromium.launch(executable_path=chromium_path(), args=WEBGPU_FLAGS).new_page()
        page.goto(blank.as_uri())
        return page.evaluate(FIRST_ERRORS, sources)


def main(path):
    keys = built_in_shaders(Path(path).read_text(encoding="utf-8"))
    errors = first_errors([as_chromium_gets_it(source) for source in keys])
    refused = [f"{key}\n{error}" for key, error in zip(keys.values(), errors, strict=True) if error]
    print(*refused, f"Chromium accepts {len(keys) - len(refused):,} of {len(keys):,} shaders.", sep="\n\n")
    return bool(refused)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
