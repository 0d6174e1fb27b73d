"""Sessions on the WebGPU of a headless Chromium.

with browser_link() as link:
    session = ortwgpu.InferenceSession(model)  # runs in the browser
"""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile

import ortwgpu
from ortwgpu.real.web.headless import LATE_OPTIMIZING
from tests.devices.line import Line

PATIENCE_S = 120
WEBGPU_FLAGS = ("--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader", LATE_OPTIMIZING)


def chromium_path():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "These tests need Chromium."
    return path


@contextlib.contextmanager
def chromium_at(url, *flags):
    """A process, not Playwright, whose event loop would get in the way of tests that have their own."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        quiet = ("--no-first-run", "--disable-background-networking", "--disable-component-update", "--no-proxy-server")
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        command = [chromium_path(), "--headless", "--no-sandbox", "--disable-dev-shm-usage", *quiet, offline]
        command += [f"--user-data-dir={profile}", "--remote-debugging-port=0", *WEBGPU_FLAGS, *flags, url]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, process_group=0)
        try:
            yield process
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@contextlib.contextmanager
def browser_link(*flags):
    with ortwgpu.connect_browser() as link, chromium_at(link.url, *flags):
        assert link.wait(PATIENCE_S), link.status
        yield link


@contextlib.contextmanager
def browser_link_on_a_line(*flags):
    with ortwgpu.connect_browser() as link, Line(link.url) as line, chromium_at(line.url, *flags):
        assert link.wait(PATIENCE_S), link.status
        yield link, line
