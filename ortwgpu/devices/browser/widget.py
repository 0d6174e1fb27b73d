"""Brings the script to a notebook's page, and tells it where to connect.

Commands do not travel this way, because a kernel that is running a cell receives no widget messages.
"""

from __future__ import annotations

import anywidget

from ortwgpu.devices.browser.server import script


class Courier(anywidget.AnyWidget):
    """It is never displayed: front ends start a widget's script all the same.

    Each search for a page sends a new one. A reloaded page asks the kernel for the old ones, and a busy kernel does
    not answer, but a new widget reaches it at any time.
    """

    _esm = script("widget.js")

    def invite(self, port: int, secret: str) -> None:
        """As a message: a widget's state may be saved in the notebook. A page answers only the first."""
        self.send({"port": port, "secret": secret})
