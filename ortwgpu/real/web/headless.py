"""A Chrome or Chromium without a window, which ends when this process does, however that happens.

It is controlled through a pipe, and quits when the system closes our end. The page's address holds the link's secret,
so it goes through that pipe too: other users can read a command line.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import weakref
from pathlib import Path
from typing import IO

from ortwgpu.support.errors import EPFail
from ortwgpu.support.files import user_path

BROWSER_VARIABLE = "ORTWGPU_BROWSER"
_PROGRAMS = ("google-chrome", "google-chrome-stable", "chromium", "chromium-browser", "chrome", "microsoft-edge")
_ON_MACOS = ("Google Chrome", "Chromium", "Microsoft Edge")
_ON_WINDOWS = ("Google/Chrome/Application/chrome.exe", "Microsoft/Edge/Application/msedge.exe")
_INSTALL = {"darwin": "brew install --cask google-chrome", "win32": "winget install Google.Chrome"}
LATE_OPTIMIZING = "--js-flags=--wasm-tiering-budget=200000000"
"""Or Chrome spends minutes and gigabytes on the code that opens a session, and the next worker waits for that."""
_FLAGS = (
    "--headless",
    "--remote-debugging-pipe",
    "--enable-unsafe-webgpu",
    "--disable-dawn-features=timestamp_quantization",
    LATE_OPTIMIZING,
    "--disable-dev-shm-usage",  # a container's is too small
    "--no-first-run",
    "--disable-extensions",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-crash-reporter",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--password-store=basic",
    "--use-mock-keychain",
)
_QUIT_SECONDS = 5


def find_browser() -> str:
    if chosen := os.environ.get(BROWSER_VARIABLE):
        if program := shutil.which(user_path(chosen)):
            return program
        raise EPFail(f"{BROWSER_VARIABLE} is {chosen!r}, and there is no such program.")
    places = [
        *_PROGRAMS,
        *(f"{home}/Applications/{app}.app/Contents/MacOS/{app}" for app in _ON_MACOS for home in ("", Path.home())),
        *(
            str(Path(os.environ[folder], program))
            for program in _ON_WINDOWS
            for folder in ("PROGRAMFILES", "PROGRAMFILES(X86)", "LOCALAPPDATA")
            if folder in os.environ
        ),
    ]
    if program := next(filter(None, map(shutil.which, places)), None):
        return program
    raise EPFail(
        "onnxruntime-web needs a browser, and no Chrome, Chromium or Edge was found. Install one "
        f"({_INSTALL.get(sys.platform, 'sudo apt-get install chromium')}), or name its program in {BROWSER_VARIABLE}."
    )


class HeadlessBrowser:
    def __init__(self, url: str) -> None:
        program = find_browser()
        # Chromium's sandbox starts neither for root nor in most containers.
        for flags in ((), ("--no-sandbox",)):
            with tempfile.TemporaryFile() as log:
                self._process = _start([program, *_FLAGS, *flags], log)
                self.close = weakref.finalize(self, _end, self._process, os.getpid())
                if self._open_tab(url):
                    return
                self.close()
                log.seek(0)
                complaint = log.read().decode(errors="replace").strip()
            if "sandbox" not in complaint.lower():
                break
        raise EPFail(f"The browser {program} did not start. {complaint[-500:]}".strip())

    @property
    def pid(self) -> int:
        return self._process.pid

    def _open_tab(self, url: str) -> bool:
        assert self._process.stdin and self._process.stdout
        with contextlib.suppress(OSError):
            command = {"id": 1, "method": "Target.createTarget", "params": {"url": url}}
            self._process.stdin.write(json.dumps(command).encode() + b"\0")
            return bool(self._process.stdout.read(1))
        return False


def _start(command: list[str], log: IO[bytes]) -> subprocess.Popen[bytes]:
    """Its standard input and output are the pipe. It is in a group of its own, since Stop is not meant for it."""
    pipe = subprocess.PIPE
    if sys.platform == "win32":
        import msvcrt

        (its_input, ours_to_write), (ours_to_read, its_output) = os.pipe(), os.pipe()
        handles = [msvcrt.get_osfhandle(each) for each in (its_input, its_output)]
        for handle in handles:
            os.set_handle_inheritable(handle, True)
        process = subprocess.Popen(
            [*command, f"--remote-debugging-io-pipes={handles[0]},{handles[1]}"],
            stderr=log,
            startupinfo=subprocess.STARTUPINFO(lpAttributeList={"handle_list": handles}),
            creationflags=subprocess.CREATE_NEW_PROCESS_GROUP,
        )
        os.close(its_input)
        os.close(its_output)
        process.stdin, process.stdout = os.fdopen(ours_to_write, "wb", 0), os.fdopen(ours_to_read, "rb", 0)
        return process
    as_descriptors_3_and_4 = ["/bin/sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh"]
    return subprocess.Popen(
        [*as_descriptors_3_and_4, *command], bufsize=0, stdin=pipe, stdout=pipe, stderr=log, start_new_session=True
    )


def _end(process: subprocess.Popen[bytes], owner: int) -> None:
    """Left to quit by itself, it removes its temporary profile."""
    assert process.stdin and process.stdout
    process.stdin.close()
    process.stdout.close()
    if os.getpid() == owner:
        try:
            process.wait(_QUIT_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
