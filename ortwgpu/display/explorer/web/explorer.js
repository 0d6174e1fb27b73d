import { Controls } from "./controls.js";
import { Details } from "./details.js";
import { badge, button, fill, fromPython, make, muted, refill } from "./dom.js";
import { Graph } from "./graph.js";
import { Link } from "./link.js";
import { Lookup } from "./lookup.js";
import { Search } from "./search.js";
import { Status } from "./status.js";
import { Timeline } from "./timeline.js";
/** @import { Child } from "./dom.js" */
/** @import { Choice, Figures, Model, Scene } from "./types.js" */

/** The parts that show a session, and the one choice that they share. */
class Explorer {
  /** @type {Choice | null} It is a name, so it outlasts a change of session. */
  #choice = null;
  /** @type {Lookup | undefined} */
  #lookup;
  #title = make("div", { className: "bar" });
  #tables = make("div");
  /** @type {(choice: Choice | null) => void} */
  onchoose = () => {};

  /** @param {Link} [link] */
  constructor(link) {
    const choose = (/** @type {Choice | null} */ choice) => this.choose(choice, true);
    this.link = link;
    this.graph = new Graph(choose);
    this.details = new Details(choose, link);
    this.timeline = new Timeline(choose);
    this.search = new Search((choice) => {
      choose(choice);
      this.graph.element.focus({ preventScroll: true });
    });
    this.colours = make(
      "select",
      { "aria-label": "Colour by", title: "Colour by", onchange: () => this.#colour() },
      new Option("by provider", "provider"),
      new Option("by time", "time"),
    );
    this.foldAll = button("Open or fold all", () => this.graph.toggleAll());
    const corner = make(
      "div",
      { className: "bar corner" },
      this.foldAll,
      button("−", () => this.graph.zoomBy(0.8), { "aria-label": "Zoom out", className: "repeats" }),
      button("+", () => this.graph.zoomBy(1.25), { "aria-label": "Zoom in", className: "repeats" }),
      button("Fit", () => this.graph.fit()),
    );
    const toggleScreen = () =>
      document.fullscreenElement ? document.exitFullscreen() : this.element.requestFullscreen();
    this.fullScreen = button("⤢", toggleScreen, { title: "Full screen", "aria-label": "Full screen" });
    this.fullScreen.hidden = !document.fullscreenEnabled;
    const stage = make("div", { className: "stage" }, this.graph.element, corner, this.details.element);
    this.figures = make("div", { className: "figures" }, this.#title, stage, this.timeline.element, this.#tables);
    this.element = make("div", {
      className: "ortwgpu-explorer tex2jax_ignore mathjax_ignore",
      tabIndex: -1,
      onkeydown: (/** @type {KeyboardEvent} */ event) => {
        if (event.key !== "/" || event.target === this.search.input) return;
        event.preventDefault();
        this.search.input.focus();
        this.search.input.select();
      },
    });
    // Or JupyterLab takes keys as commands, such as "cut this cell". It heeds the mark only on what has the focus.
    this.element.addEventListener("focusin", ({ target }) => {
      /** @type {Element} */ (target).setAttribute("data-lm-suppress-shortcuts", "");
    });
    this.element.addEventListener("click", ignoreSecondClick, { capture: true });
  }

  /**
   * @param {Child[]} first What the toolbar has before the tools of every explorer.
   * @param {Child[]} last
   */
  toolbar(first = [], last = []) {
    const tools = [...first, this.search.element, this.colours, ...last, this.fullScreen];
    return make("div", { className: "bar", role: "toolbar" }, ...tools);
  }

  /** @param {Choice} choice */
  has(choice) {
    return Boolean(this.#lookup?.has(choice));
  }

  /**
   * @param {Scene} scene
   * @param {Figures} figures
   */
  show(scene, figures) {
    const isNew = scene !== this.#lookup?.scene;
    const lookup = (this.#lookup = new Lookup(scene, figures));
    fill(this.#title, make("h3", {}, scene.name), ...scene.shares.map(badge), muted(scene.runtime));
    refill(this.#tables, fromPython(figures.tables));
    this.foldAll.hidden = scene.sections.length < 2;
    this.colours.disabled = !this.link && !figures.timing;
    for (const part of [this.graph, this.search, this.timeline]) part.show(lookup);
    this.choose(this.#choice && lookup.has(this.#choice) ? this.#choice : null, isNew);
  }

  /** The list must not say "time" over a graph that has no times. */
  settleColours() {
    if (!this.#lookup?.figures.timing && !this.link?.isWaiting) this.colours.value = "provider";
    this.graph.colourBy(this.colours.value === "time");
  }

  showDetails() {
    if (this.#lookup) this.details.show(this.#lookup, this.#choice);
  }

  /**
   * @param {Choice | null} choice
   * @param {boolean} reveals
   */
  choose(choice, reveals) {
    this.#choice = choice;
    this.onchoose(choice);
    const node = this.#lookup?.landing(choice);
    this.graph.select(node, reveals);
    this.timeline.select(node?.name);
    this.showDetails();
  }

  #colour() {
    const isByTime = this.colours.value === "time";
    this.graph.colourBy(isByTime);
    if (isByTime && !this.#lookup?.figures.timing) this.link?.send({}, "time");
  }
}

/**
 * The first click has changed what is under the pointer, so the second would undo it, or hit something else.
 * @param {MouseEvent} event
 */
function ignoreSecondClick(event) {
  if (event.detail < 2 || /** @type {Element} */ (event.target).closest(".repeats")) return;
  event.preventDefault();
  event.stopPropagation();
}

/**
 * The page's address follows the choice, as in `#node=softmax`.
 * @param {HTMLElement} place
 * @param {{scene: Scene, figures: Figures}} shown
 */
export function showSaved(place, { scene, figures }) {
  const explorer = new Explorer();
  explorer.element.classList.add("saved");
  fill(place, fill(explorer.element, explorer.toolbar(), explorer.figures));
  explorer.show(scene, figures);
  const followAddress = () => {
    const [[kind, name] = []] = new URLSearchParams(location.hash.slice(1));
    const choice = /** @type {Choice} */ ({ kind, name });
    explorer.choose(["node", "value"].includes(choice.kind) && explorer.has(choice) ? choice : null, true);
  };
  window.addEventListener("hashchange", followAddress);
  explorer.graph.fitted.then(() => {
    followAddress();
    explorer.onchoose = (choice) =>
      history.replaceState(null, "", `#${new URLSearchParams(choice ? { [choice.kind]: choice.name } : {})}`);
  });
}

/** @param {{model: Model, el: HTMLElement}} widget */
function render({ model, el }) {
  const link = new Link(model);
  const [explorer, controls, status] = [new Explorer(link), new Controls(link), new Status(link)];
  const [report, python] = [make("div"), make("div")];
  const repair = button("Repair", () => link.add("repairs", ["exact"]), { title: "Apply the exact rules that help" });
  const actions = [button("Time it", () => link.send({}, "time")), repair, controls.menu];
  const toolbar = explorer.toolbar([controls.switches], actions);
  const reportFold = fold("Report of the repair", report);
  explorer.figures.append(reportFold, fold("Python", python));
  fill(el, fill(explorer.element, toolbar, controls.chips, status.element, explorer.figures));
  explorer.element.addEventListener("pointerdown", ({ target }) => {
    if (!controls.menu.contains(/** @type {Node} */ (target))) controls.menu.open = false;
  });

  const showRequest = () => {
    controls.show();
    status.show();
    repair.hidden = !link.isReal || !link.hasWebGpu || link.settings.repairs.length > 0;
    explorer.figures.classList.toggle("stale", link.isStale);
  };
  /** @type {{text: string, scene: Scene} | undefined} */
  let parsed;
  let figures = "";
  const showAnswer = () => {
    const text = model.get("scene");
    if (text !== parsed?.text || figures !== model.get("figures")) {
      parsed = parsed && text === parsed.text ? parsed : { text, scene: JSON.parse(text) };
      figures = model.get("figures");
      explorer.show(parsed.scene, JSON.parse(figures));
    }
    explorer.settleColours();
    explorer.showDetails();
    reportFold.hidden = !link.answer.repair;
    refill(report, fromPython(link.answer.repair?.report ?? ""));
    refill(python, fromPython(link.answer.python));
    showRequest();
  };
  model.on("change:request", () => {
    showRequest();
    explorer.showDetails();
  });
  model.on("change:progress", showRequest);
  model.on("change:answer", showAnswer);
  showAnswer();
  const watch = setInterval(() => status.show(), 1000); // a kernel that has ended sends no event
  return () => clearInterval(watch);
}

/**
 * @param {string} heading
 * @param {HTMLElement} content
 */
function fold(heading, content) {
  return make("details", {}, make("summary", {}, make("b", {}, heading)), content);
}

export default { render };
