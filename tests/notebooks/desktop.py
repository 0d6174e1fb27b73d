"""The environment of an ordinary login, in which GPU drivers load more libraries than they do on a server."""

import contextlib
import os
import subprocess
import sys
import tempfile


@contextlib.contextmanager
def desktop():
    environment = {name: value for name, value in os.environ.items() if name != "NODEVICE_SELECT"}
    if sys.platform != "linux":
        yield environment
        return
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "640x480x24"]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as screen,
    ):
        try:
            yield environment | {"XDG_RUNTIME_DIR": folder, "DISPLAY": f":{int(screen.stdout.readline())}"}
        finally:
            screen.terminate()
