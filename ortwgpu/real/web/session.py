"""`OnnxRuntimeWebSession`: onnxruntime-web, in a browser."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import onnx

from ortwgpu.real.session import RealSession
from ortwgpu.real.settings import Providers, plain_settings
from ortwgpu.real.transport import Transport
from ortwgpu.real.web.options import web_options
from ortwgpu.real.web.package import find_build
from ortwgpu.real.web.reproduction import reproducing_page
from ortwgpu.real.web.transport import WebTransport
from ortwgpu.sessions.base import Feeds


class OnnxRuntimeWebSession(RealSession):
    """A model in onnxruntime-web: in the reader's page in a notebook, and otherwise in a headless browser.

    `entry` is the import that your app uses, this one or "onnxruntime-web". `package` is the npm package's folder; by
    default it is in the nearest `node_modules`.
    """

    def __init__(
        self,
        model: Any,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        *,
        entry: str = "onnxruntime-web/webgpu",
        package: str | os.PathLike[str] | None = None,
    ) -> None:
        self._build = find_build(entry, package)
        self.package = self._build.folder
        self.runtime = self.runtime_title = entry
        super().__init__(model, sess_options, providers)

    def page_that_runs(self, model: onnx.ModelProto, feeds: Feeds) -> str:
        """A web page that runs another model in this build, on WebGPU and in WebAssembly, and shows both results."""
        return reproducing_page(self._build, model, feeds, web_options(plain_settings(self._options), self._providers))

    def _connector(self, providers: Providers) -> Callable[[], Transport]:
        return functools.partial(WebTransport, self._build, providers)
