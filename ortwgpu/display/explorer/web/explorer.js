import { Controls } from "./controls.js";
import { Details } from "./details.js";
import { badge, button, fill, fromPython, make, muted } from "./dom.js";
import { Graph } from "./graph.js";
import { Link } from "./link.js";
import { Lookup } from "./lookup.js";
import { Search } from "./search.js";
import { Timeline } from "./timeline.js";
/** @import { Choice, Figures, Model, Scene } from "./types.js" */

/** The parts that show a session, and the one choice that they share. */
class Explorer {
  /** @type {Choice | null} It is a name, so it outlasts a change of session. */
  #choice = null;
  /** @type {Lookup | undefined} */
  #lookup;
  #title = make("div", { className: "bar" });
  #tables = make("div");

  /** @param {Link} [link] */
  constructor(link) {
    const choose = (/** @type {Choice | null} */ choice) => this.#choose(choice, true);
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
      { "aria-label": "Colour by", onchange: () => this.#colour() },
      new Option("provider"),
      new Option("time"),
    );
    this.foldAll = button("Open or fold all", () => this.graph.toggleAll());
    const tools = make(
      "div",
      { className: "bar" },
      this.search.element,
      make("label", {}, "Colour by", this.colours),
      link && button("Time it", () => link.send({}, "time")),
      this.foldAll,
      button("−", () => this.graph.zoomBy(0.8), { "aria-label": "Zoom out" }),
      button("+", () => this.graph.zoomBy(1.25), { "aria-label": "Zoom in" }),
      button("Fit", () => this.graph.fit()),
    );
    const stage = make("div", { className: "stage" }, this.graph.element, this.details.element);
    const below = [this.timeline.element, this.#tables];
    this.figures = make("div", { className: "figures" }, this.#title, tools, stage, ...below);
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
  }

  /**
   * @param {Scene} scene
   * @param {Figures} figures
   */
  show(scene, figures) {
    const isNew = scene !== this.#lookup?.scene;
    const lookup = (this.#lookup = new Lookup(scene, figures));
    fill(this.#title, make("h3", {}, scene.name), ...scene.shares.map(badge), muted(scene.runtime));
    fill(this.#tables, fromPython(figures.tables));
    this.foldAll.hidden = scene.sections.length < 2;
    this.colours.disabled = !this.link && !figures.timing;
    for (const part of [this.graph, this.search, this.timeline]) part.show(lookup);
    this.#choose(this.#choice && lookup.has(this.#choice) ? this.#choice : null, isNew);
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
  #choose(choice, reveals) {
    this.#choice = choice;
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
 * @param {HTMLElement} place
 * @param {{scene: Scene, figures: Figures}} shown
 */
export function showSaved(place, { scene, figures }) {
  const explorer = new Explorer();
  explorer.element.classList.add("saved");
  fill(place, fill(explorer.element, explorer.figures));
  explorer.show(scene, figures);
}

/** @param {{model: Model, el: HTMLElement}} widget */
function render({ model, el }) {
  const link = new Link(model);
  const [explorer, controls, python] = [new Explorer(link), new Controls(link), make("div")];
  explorer.figures.append(make("details", {}, make("summary", {}, make("b", {}, "Python")), python));
  fill(el, fill(explorer.element, controls.element, controls.status, explorer.figures));

  const showRequest = () => {
    controls.show();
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
    fill(python, fromPython(link.answer.python));
    showRequest();
  };
  model.on("change:request", () => {
    showRequest();
    explorer.showDetails();
  });
  model.on("change:progress", showRequest);
  model.on("change:answer", showAnswer);
  showAnswer();
}

export default { render };
