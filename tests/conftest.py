import os
import signal

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# A shell's background job ignores SIGINT, and the tests that press Stop would then wait for ever.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _keep_planted_conflicts_out_of_the_dump(request, monkeypatch):
    """`make test` has every session append its shaders to one file, and fails if a key there has two texts."""
    if request.node.get_closest_marker("plants_key_conflict"):
        monkeypatch.delenv("ORT_WEBGPU_EP_SHADER_DUMP_FILE", raising=False)
