"""A real JupyterLab on the loopback interface, and a headless Chromium that looks at it."""

import contextlib
import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import nbformat
from playwright.sync_api import Page, sync_playwright

PATIENCE_S = 120


@dataclass
class Lab:
    page: Page
    folder: Path

    def open(self, name, *cells, with_kernel=False):
        """Open a notebook in place of the last one, which spares loading the page again. `cells` are written first."""
        self.page.evaluate("() => [...jupyterapp.shell.widgets('main')].forEach(widget => widget.dispose())")
        self.page.locator(".jp-NotebookPanel").wait_for(state="detached")
        if cells:
            kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
            notebook = nbformat.v4.new_notebook(cells=list(cells), metadata=kernel)
            nbformat.write(notebook, self.folder / name)
        preference = {"shouldStart": with_kernel, "canStart": with_kernel}
        self.command("docmanager:open", path=name, factory="Notebook", kernelPreference=preference)
        self.page.locator(".jp-Notebook .jp-Cell").first.wait_for()
        if with_kernel:
            self.page.wait_for_function("jupyterapp.shell.currentWidget.sessionContext?.kernelDisplayStatus === 'idle'")

    def stop_and_save(self):
        self.command("notebook:shutdown-kernel")
        self.command("docmanager:save")

    def command(self, name, **arguments):
        self.page.evaluate(
            "async ([name, args]) => { await jupyterapp.commands.execute(name, args) }", [name, arguments]
        )


@contextlib.contextmanager
def jupyterlab(folder):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    with _server(folder) as (url, token), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": 1250, "height": 1100})
        page.set_default_timeout(PATIENCE_S * 1000)
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(f"{url}lab?token={token}")
        page.wait_for_function("window.jupyterapp")
        page.evaluate("async () => { await jupyterapp.restored }")
        yield Lab(page, folder)
        browser.close()


@contextlib.contextmanager
def _server(folder):
    private, token = folder / ".jupyter", secrets.token_hex()
    settings = private / "lab/user-settings/@jupyterlab/apputils-extension"
    settings.mkdir(parents=True)
    (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false", "checkForUpdates": false}')
    homes = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--expose-app-in-browser"),
        *("--ip=127.0.0.1", "--port=0", f"--IdentityProvider.token={token}", f"--ServerApp.root_dir={folder}"),
        "--LabApp.extension_manager=readonly",  # the default one asks the internet for extensions
    ]
    with (private / "server.log").open("w") as log:
        server = subprocess.Popen(command, env=os.environ | dict.fromkeys(homes, str(private)), stdout=log, stderr=log)
    try:
        yield _wait_for_url(server, private), token
    finally:
        server.terminate()
        server.wait(PATIENCE_S)


def _wait_for_url(server, private):
    deadline = time.monotonic() + PATIENCE_S
    while server.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(FileNotFoundError, json.JSONDecodeError):
            return json.loads((private / f"jpserver-{server.pid}.json").read_text())["url"]
        time.sleep(0.1)
    raise RuntimeError(f"JupyterLab did not start:\n{(private / 'server.log').read_text()}")
