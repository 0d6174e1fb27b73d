"""Brings the script to a notebook's page, and tells it where to connect.

Commands do not travel this way, because a kernel that is running a cell receives no widget messages.
"""

from __future__ import annotations

import anywidget

from ortwgpu.devices.browser.server import script


class Courier(anywidget.AnyWidget):
    """It is never displayed. Front ends start a widget's script all the same, and again after a reload."""

    _esm = script("widget.js")

    def invite(self, port: int, secret: str, search: int) -> None:
        """As a message: a widget's state may be saved in the notebook. A page answers once to each `search`."""
        self.send({"port": port, "secret": secret, "search": search})
