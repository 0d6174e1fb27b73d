import { badge, button, duration, fill, make, muted } from "./dom.js";
import { Viewport } from "./viewport.js";
/** @import { Lookup } from "./lookup.js" */
/** @import { Choose, RunningNode, Section } from "./types.js" */

/** Below this, a box's small print cannot be read. */
const LEGIBLE_ZOOM = 0.85;
const SVG = "http://www.w3.org/2000/svg";

/** The graph as a column of sections. Only the pictures of open ones are in the page. */
export class Graph {
  viewport = new Viewport();
  element = this.viewport.element;
  /** @type {Fold[]} */
  #folds = [];
  /** @type {Lookup | undefined} */
  #lookup;
  /** @type {RunningNode | undefined} */
  #selected;
  #isByTime = false;

  /** @param {Choose} choose */
  constructor(choose) {
    this.choose = choose;
    this.element.onkeydown = (event) => this.#onKey(event);
    // A widget is made before it is in the page, where it has no size to fit to.
    const sized = new ResizeObserver(() => {
      if (!this.element.clientWidth) return;
      sized.disconnect();
      this.fit(LEGIBLE_ZOOM);
      this.element.scrollTop = 0;
    });
    sized.observe(this.element);
  }

  /** @param {Lookup} lookup */
  show(lookup) {
    const isNew = lookup.scene !== this.#lookup?.scene;
    this.#lookup = lookup;
    if (isNew) {
      const open = new Set(this.#folds.filter((fold) => fold.isOpen).map((fold) => fold.section.title));
      const { scrollLeft, scrollTop } = this.element;
      this.#folds = lookup.scene.sections.map((section) => new Fold(section, lookup, this));
      for (const fold of this.#folds) fold.setOpen(!fold.section.title || open.has(fold.section.title));
      fill(this.viewport.world, ...this.#folds.map((fold) => fold.element));
      this.viewport.scalePictures();
      this.element.scrollTo(scrollLeft, scrollTop);
    }
    this.paint();
  }

  /**
   * @param {RunningNode | undefined} node
   * @param {boolean} reveals Whether to open its section and bring it into sight.
   */
  select(node, reveals) {
    this.#selected = node;
    const home = node && reveals ? this.#folds.find((fold) => fold.names.has(node.name)) : undefined;
    home?.setOpen(true);
    this.paint();
    const box = home?.picture.querySelector(".selected");
    if (box) this.viewport.reveal(box);
  }

  /** @param {boolean} isByTime */
  colourBy(isByTime) {
    this.#isByTime = isByTime;
    this.paint();
  }

  paint() {
    const lookup = this.#lookup;
    if (!lookup) return;
    this.viewport.scalePictures();
    const linked = new Set(this.#selected ? lookup.linked(this.#selected) : []);
    const times = this.#isByTime && lookup.figures.timing ? lookup.times : undefined;
    const slowest = [...lookup.times.values()].reduce((most, us) => Math.max(most, us), 0);
    const slowestFold = Math.max(...this.#folds.map((fold) => fold.time(lookup)));
    this.element.classList.toggle("by-time", Boolean(times));
    for (const fold of this.#folds) {
      fold.paintHeading(lookup, linked, slowestFold);
      fold.paintPicture(this.#selected?.name, linked, times, slowest);
    }
  }

  /** Opens every section or, if any is open, folds them all. */
  toggleAll() {
    const opens = !this.#folds.some((fold) => fold.isOpen);
    for (const fold of this.#folds) fold.setOpen(opens || !fold.section.title);
    this.paint();
    this.viewport.centre();
  }

  /** @param {number} [least] */
  fit(least = 0) {
    const open = this.#folds.filter((fold) => fold.isOpen);
    const sections = (open.length ? open : this.#folds).map((fold) => fold.section);
    const across = (this.element.clientWidth - 40) / Math.max(...sections.map((section) => section.width));
    const down = this.#folds.length === 1 ? (this.element.clientHeight - 24) / sections[0].height : 1;
    this.viewport.zoomTo(Math.max(least, Math.min(1, across, down)));
    this.viewport.centre();
  }

  /** @param {number} factor */
  zoomBy(factor) {
    this.viewport.zoomTo(this.viewport.zoom * factor);
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    const [lookup, node] = [this.#lookup, this.#selected];
    if (!lookup || event.ctrlKey || event.metaKey || event.altKey) return;
    const { nodes } = lookup.scene;
    const go = (/** @type {(node: RunningNode) => RunningNode | undefined} */ next) => () => {
      const target = node ? next(node) : nodes[0];
      if (target) this.choose({ kind: "node", name: target.name });
    };
    const action = {
      ArrowUp: go((from) => lookup.before(from)[0]),
      ArrowDown: go((from) => lookup.after(from)[0]),
      ArrowLeft: go((from) => nodes[nodes.indexOf(from) - 1]),
      ArrowRight: go((from) => nodes[nodes.indexOf(from) + 1]),
      Escape: () => this.choose(null),
      "+": () => this.zoomBy(1.25),
      "=": () => this.zoomBy(1.25),
      "-": () => this.zoomBy(0.8),
      0: () => this.fit(),
    }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }
}

/** One section: a heading that opens and folds it, and its picture. */
class Fold {
  isOpen = false;
  #time = muted();
  /** @type {{isMarked: boolean, times: Map<string, number> | undefined} | undefined} */
  #painted;

  /**
   * @param {Section} section
   * @param {Lookup} lookup
   * @param {Graph} graph
   */
  constructor(section, lookup, graph) {
    const { nodes, sections } = lookup.scene;
    const own = nodes.slice(section.start, section.stop);
    this.section = section;
    this.names = new Set(own.map((node) => node.name));
    const toggle = () => {
      this.setOpen(!this.isOpen);
      graph.paint();
      graph.viewport.centre();
    };
    const contents = make("div", {}, muted(section.contents, section.omitted && `. Not drawn: ${section.omitted}`));
    const title = make("div", { className: "title" }, make("b", {}, section.title), ...section.shares.map(badge), this.#time);
    this.heading = button(make("div", {}, title, contents), toggle, { className: "heading", hidden: !section.title });
    this.picture = make("div", {
      className: "picture",
      "data-width": section.width,
      "data-height": section.height,
      onclick: (/** @type {MouseEvent} */ event) => {
        const index = this.#boxes().findIndex((box) => box.contains(/** @type {Node} */ (event.target)));
        const kind = this.#boxes()[index]?.classList.contains("port") ? "value" : "node";
        graph.choose(index < 0 ? null : { kind, name: section.boxes[index][0] });
      },
    });
    const previous = sections[sections.indexOf(section) - 1];
    const writers = new Set(own.flatMap((node) => lookup.before(node)));
    const follows = previous && nodes.slice(previous.start, previous.stop).some((node) => writers.has(node));
    this.element = make("div", { className: follows ? "fold follows" : "fold" }, this.heading, this.picture);
  }

  /** @param {boolean} isOpen */
  setOpen(isOpen) {
    if (isOpen !== this.isOpen) {
      this.picture.innerHTML = isOpen ? this.section.svg : "";
      this.#painted = undefined;
    }
    this.isOpen = isOpen;
    this.picture.hidden = !isOpen;
    this.heading.ariaExpanded = String(isOpen);
    this.element.classList.toggle("open", isOpen && !this.heading.hidden);
  }

  /** @param {Lookup} lookup */
  time(lookup) {
    return [...this.names].reduce((sum, name) => sum + (lookup.times.get(name) ?? 0), 0);
  }

  /**
   * @param {Lookup} lookup
   * @param {Set<string>} linked
   * @param {number} slowest
   */
  paintHeading(lookup, linked, slowest) {
    const time = this.time(lookup);
    const text = lookup.figures.timing ? duration(time) : "";
    if (text !== this.#time.textContent) this.#time.textContent = text;
    this.heading.style.setProperty("--heat", String(time / (slowest || 1)));
    this.heading.classList.toggle("linked", !this.isOpen && [...linked].some((name) => this.names.has(name)));
  }

  /**
   * @param {string | undefined} selected
   * @param {Set<string>} linked
   * @param {Map<string, number> | undefined} times
   * @param {number} slowest
   */
  paintPicture(selected, linked, times, slowest) {
    // Of a large graph's pictures, a click changes one or two.
    const isMarked = [selected ?? "", ...linked].some((name) => this.names.has(name));
    if (!this.isOpen || (this.#painted?.isMarked === false && !isMarked && this.#painted.times === times)) return;
    this.#painted = { isMarked, times };
    const boxes = this.#boxes();
    const names = boxes.map((box, index) => (box.classList.contains("port") ? null : this.section.boxes[index][0]));
    boxes.forEach((box, index) => {
      const name = names[index];
      if (name === null) return;
      box.classList.toggle("selected", name === selected);
      box.classList.toggle("linked", linked.has(name));
      writeTime(box, times?.get(name), slowest);
    });
    this.picture.querySelectorAll("[data-edges] > path").forEach((edge, index) => {
      edge.classList.toggle("touched", this.section.edges[index].some((end) => names[end] === selected));
    });
  }

  #boxes() {
    return /** @type {SVGElement[]} */ ([...this.picture.querySelectorAll("[data-boxes] > g")]);
  }
}

/**
 * @param {SVGElement} box
 * @param {number | undefined} us
 * @param {number} slowest
 */
function writeTime(box, us, slowest) {
  const text = us === undefined ? undefined : duration(us);
  const old = box.querySelector(":scope > .time");
  if (text === old?.textContent) return;
  old?.remove();
  box.style.setProperty("--heat", String((us ?? 0) / (slowest || 1)));
  if (text === undefined) return;
  const label = fill(document.createElementNS(SVG, "text"), text);
  label.classList.add("time");
  box.append(label);
}
