"""The live explorer. The page sends numbered requests, each with the whole of its settings, and gets an answer to each.

Figures carry the settings that they were made with, so the page can always tell whether they belong to its controls.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from ortwgpu.analysis.profile import Profile
from ortwgpu.api.records import Stages
from ortwgpu.devices import sharing
from ortwgpu.devices.browser.link import connect_browser
from ortwgpu.display.as_html import as_html
from ortwgpu.display.blocks import Block, Code, Columns, Title
from ortwgpu.display.explorer.code import python_for
from ortwgpu.display.explorer.effects import effects, unmoved
from ortwgpu.display.explorer.origin import Origin
from ortwgpu.display.explorer.page import save_explorer, script, style_sheet
from ortwgpu.display.explorer.remedies import offers, outcome
from ortwgpu.display.explorer.scene import figures, scene
from ortwgpu.display.explorer.settings import OURS, Model, Settings, Variants, uses_browser
from ortwgpu.display.live import LiveView, explanation, telling_progress
from ortwgpu.display.picture import overview
from ortwgpu.display.session_view import headlines
from ortwgpu.repairs.placement import FAILS
from ortwgpu.repairs.report import RepairedModel
from ortwgpu.sessions.base import Feeds, Session
from ortwgpu.support.errors import EPFail, InvalidArgument, OrtError, did_you_mean
from ortwgpu.support.files import user_path

# A model within both of these runs after every change, so that its kernels are always known.
SMALL_NODES = 32
SMALL_ELEMENTS = 2_000_000
_HELD = {"feeds", "recipe", "page", "_origin", "_shown", "_failure"}
"""What an explorer gives up when it is closed."""
_LINKED = "This notebook is now linked to your browser, so its new sessions run there too."


class ExplorerPage(anywidget.AnyWidget):
    """The large parts are JSON text, which ipywidgets passes on without looking through it."""

    _esm = script()
    _css = style_sheet()
    offer = traitlets.Dict().tag(sync=True)
    request = traitlets.Dict().tag(sync=True)
    answer = traitlets.Dict().tag(sync=True)
    progress = traitlets.Unicode().tag(sync=True)
    scene = traitlets.Unicode().tag(sync=True)
    figures = traitlets.Unicode().tag(sync=True)


@dataclasses.dataclass(frozen=True)
class _Shown:
    """It is replaced in one step, so an interrupt cannot leave the session of one setting beside another's graph."""

    settings: Settings
    session: Session
    model: Model
    stages: Stages
    """Those that the scene shows."""
    scene: str
    previous: Session | None = None
    profiles: tuple[Profile, ...] = ()

    @classmethod
    def of(cls, settings: Settings, session: Session, model: Model, previous: Session | None = None) -> _Shown:
        data = scene(session, model.contents)
        if model.repaired:
            data["name"] = f"{model.repaired.original.name}, repaired"
        return cls(settings, session, model, session.stages, json.dumps(data), previous)


class Explorer(LiveView):
    """`.session` is the session for the latest settings that worked, and `.previous` the one before it."""

    def __init__(self, origin: Origin) -> None:
        self.feeds, self._origin = origin.feeds, origin
        self.runs_itself = _is_small(origin.session)
        self.recipe = Variants(origin.session, origin.feeds)
        first = self.recipe.first_settings()
        self._shown = _Shown.of(first, origin.session, self.recipe.model_for(first))
        self.page = ExplorerPage()
        self.page.offer = self.recipe.offer() | {"comm": self.page.model_id}
        self.page.observe(self._answer, "request")
        self.page.on_msg(self._tell_facts)
        super().__init__([self.page])
        self._failure: BaseException | None = None
        with contextlib.suppress(OrtError):  # the page shows it
            self._request(first)

    def close(self) -> None:
        """End the widget, and let go of its model and sessions. Its still picture stays."""
        super().close()
        for name in vars(self).keys() & _HELD:
            delattr(self, name)

    def __getattr__(self, name: str) -> Any:
        if name in _HELD:
            raise InvalidArgument("This explorer is closed. Call ortwgpu.explore for a new one.")
        raise AttributeError(f"An explorer has no attribute {name!r}.")

    @property
    def session(self) -> Session:
        """The session for the latest settings that worked."""
        return self._shown.session

    @property
    def previous(self) -> Session | None:
        """The session before the latest change, if there was one."""
        return self._shown.previous

    @property
    def settings(self) -> Settings:
        """What the controls say."""
        return Settings(**self.page.request["settings"])

    @property
    def code(self) -> str:
        """Code that makes `.session`."""
        return python_for(self._origin, self.recipe, self._shown.settings)

    @property
    def repaired(self) -> RepairedModel | None:
        """The result of `repair` that is on show, if the setting `repairs` is not empty."""
        return self._shown.model.repaired

    @property
    def profiles(self) -> tuple[Profile, ...]:
        """After `time`, that of `.session` and then that of `.previous`."""
        return self._shown.profiles

    def first_view(self) -> list[Block]:
        """The still picture that a saved notebook shows in place of the widget."""
        summary = self.session.summary
        picture = overview(summary.stages[-1], opener=".session.graph")
        return [Title(summary.model_name), Columns(headlines(summary, self.session.kernel_choices), picture)]

    def change(self, **settings: Any) -> None:
        """Set controls, as in `change(forced_nodes=["softmax"], split_k="off")`. A refusal is raised."""
        known = vars(self.settings)
        for name, value in settings.items():
            if name not in known:
                raise InvalidArgument(f"The explorer has no setting {name!r}. {did_you_mean(name, known)}")
            if not isinstance(value, type(known[name])):
                raise InvalidArgument(f"{name} must be a {type(known[name]).__name__}, not {value!r}.")
        self._request(dataclasses.replace(self.settings, **settings))

    def reset(self) -> None:
        """Go back to the first settings."""
        self._request(self.recipe.first_settings())

    def run(self) -> None:
        """Run the model once, so that its kernels are known."""
        self._request(self.settings, "run")

    def time(self) -> None:
        """Profile `.session` and `.previous`, into `.profiles`."""
        self._request(self.settings, "time")

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write what is shown as one `.html` file, in which search, zoom and details work offline."""
        shown = {"scene": json.loads(self._shown.scene), "figures": figures(self.session, *self._shown.profiles)}
        return save_explorer(self.session, path, shown)

    def _request(self, settings: Settings, action: str = "show") -> None:
        number = self.page.request.get("number", 0) + 1
        self.page.request = {"number": number, "settings": dataclasses.asdict(settings), "action": action}
        if self._failure is not None:  # a script must not go on as if the change had been made
            raise self._failure

    def _answer(self, _: object) -> None:
        request, problem, link, remark = self.page.request, None, sharing.link, ""
        heading, self._failure = "No session has these settings.", None
        try:
            with telling_progress(functools.partial(setattr, self.page, "progress")):
                self._apply(Settings(**request["settings"]))
                if request["action"] == "save":
                    heading, self.page.progress = "It was not saved.", "Saving"
                    remark = f"Saved as {self._save_repaired(request['path'])}."
                else:
                    heading, self.page.progress = "The model did not run.", "Running the model"
                    if request["action"] == "time":
                        self._time()
                    elif request["action"] == "run" or self.runs_itself:
                        self.session.run(None, self._feeds())
        except (Exception, KeyboardInterrupt) as error:  # from a callback, it would only reach JupyterLab's log
            self._failure = error
            problem = {"heading": heading if isinstance(error, Exception) else "Stopped.", "text": explanation(error)}
        remark += _LINKED * (sharing.link not in (None, link))
        news = {"number": request["number"], "problem": problem, "remark": remark}
        while True:  # there is little left to do, and the page must not wait for ever
            with contextlib.suppress(KeyboardInterrupt):
                return self._present(news)

    def _apply(self, settings: Settings) -> None:
        if settings != self._shown.settings:
            if uses_browser(settings) and sharing.link is None:
                _link_browser()
            self.page.progress = "Repairing the model" if settings.repairs else "Making the session"
            model = self.recipe.model_for(settings)
            self.page.progress = "Making the session"
            self._shown = _Shown.of(settings, self.recipe.make_session(settings), model, self.session)

    def _save_repaired(self, name: str) -> Path:
        """One click must not cost the reader a file."""
        if self.repaired is None or not name.strip():
            raise InvalidArgument("Saving needs a repaired model, and a name for its file.")
        if (path := user_path(name.strip())).exists():
            raise InvalidArgument(f"{name!r} exists already. Choose another name.")
        return self.repaired.save(path).resolve()

    def _failing(self) -> dict[str, str]:
        """The nodes that a real runtime has just failed on, each with that as its cause."""
        error = self._failure
        if self.settings.runtime == OURS or not isinstance(error, OrtError):
            return {}
        return dict.fromkeys(error.nodes, FAILS)

    def _tell_facts(self, _: object, question: dict[str, Any], __: object) -> None:
        """About what the reader has clicked. To work these out for all nodes beforehand would take too long."""
        shown, nodes = self._shown, question["nodes"]
        rows = () if shown.settings.runtime == OURS else shown.session.assignments
        causes = {node: row.cause for row in rows if row.is_fallback and row.cause != "forced" for node in row.sources}
        causes = {node: cause for node, cause in (causes | self._failing()).items() if node in nodes}
        facts: dict[str, Any] = {"id": question["id"], "weights": [], "remedies": None, "problem": ""}
        try:
            facts["weights"] = shown.model.contents.weights(nodes, question["values"])
            facts["remedies"] = offers(shown.model.contents, causes, shown.settings) if causes else None
        except Exception as error:
            facts["problem"] = explanation(error)
        self.page.send(facts)

    def _time(self) -> None:
        """Both settings are timed, one straight after the other, so that they meet the same machine."""
        sessions = filter(None, (self.session, self.previous))
        profiles = tuple(session.profile(self._feeds(), cold=False) for session in sessions)
        self._shown = dataclasses.replace(self._shown, profiles=profiles)

    def _feeds(self) -> Feeds:
        """A repair may have added inputs."""
        if self.feeds is None:
            return self.session.example_feeds()
        added = {each.name for each in self.session.get_inputs()} - set(self.feeds) if self.repaired else ()
        if not added:
            return self.feeds
        made_up = self.session.example_feeds()
        return {**{name: made_up[name] for name in added}, **self.feeds}

    def _present(self, news: dict[str, Any]) -> None:
        shown = self._shown
        if shown.stages is not shown.session.stages:  # a run has made the session prepare its graph again
            again = _Shown.of(shown.settings, shown.session, shown.model, shown.previous)
            shown = self._shown = dataclasses.replace(again, profiles=shown.profiles)
        latest = json.dumps(figures(shown.session, *shown.profiles))
        answer = news | {
            "settings": dataclasses.asdict(shown.settings),
            "effects": None if shown.previous is None else effects(shown.previous, shown.session),
            "unmoved": unmoved(shown.session, self.recipe.forced(shown.settings)),
            "failing": list(self._failing()),
            "repair": self.repaired and outcome(self.repaired),
            "python": as_html([Code(self.code, "python")]),
        }
        with self.page.hold_sync():
            self.page.scene, self.page.figures, self.page.answer = shown.scene, latest, answer
            self.page.progress = ""
        self.set_still(self.first_view())


def _link_browser() -> None:
    with contextlib.redirect_stdout(None):  # the page shows what it prints
        link = connect_browser()
    if link.adapter is None:
        status = link.status
        link.close()
        raise EPFail(status)


def _is_small(session: Session) -> bool:
    loaded = session.stages["loaded"]
    elements = sum(_element_count(value.shape or ()) for value in loaded.values.values())
    return len(loaded.nodes) <= SMALL_NODES and elements <= SMALL_ELEMENTS


def _element_count(shape: Sequence[object]) -> int:
    return math.prod(size for size in shape if isinstance(size, int))
