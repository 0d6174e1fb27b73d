import { fill } from "./dom.js";
import { Fold } from "./fold.js";
import { Viewport } from "./viewport.js";
/** @import { Lookup } from "./lookup.js" */
/** @import { Choose, RunningNode } from "./types.js" */

/** Below this, a box's small print cannot be read. */
const LEGIBLE_ZOOM = 0.85;

/** The graph as a column of sections. Only the pictures that are open and near the window are in the page. */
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
  #nearby = new IntersectionObserver(
    (entries) => {
      const isNear = new Map(entries.map((entry) => [entry.target, entry.isIntersecting]));
      for (const fold of this.#folds) {
        if (isNear.has(fold.picture)) fold.setDrawn(fold.isOpen && Boolean(isNear.get(fold.picture)));
      }
      this.#paintPictures();
    },
    { root: this.element, rootMargin: "100%" },
  );

  /** @param {Choose} choose */
  constructor(choose) {
    this.choose = choose;
    this.element.onkeydown = (event) => this.#onKey(event);
    // A widget is made before it is in the page, where it has no size to fit to.
    this.fitted = new Promise((resolve) => {
      const sized = new ResizeObserver(() => {
        if (!this.element.clientWidth) return;
        sized.disconnect();
        this.fit(LEGIBLE_ZOOM);
        this.element.scrollTop = 0;
        resolve(null);
      });
      sized.observe(this.element);
    });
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
      this.#nearby.disconnect();
      for (const fold of this.#folds) this.#nearby.observe(fold.picture);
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
    home?.setDrawn(true);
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
    const slowest = Math.max(...this.#folds.map((fold) => fold.time(lookup)));
    for (const fold of this.#folds) fold.paintHeading(lookup, linked, slowest);
    this.#paintPictures();
  }

  #paintPictures() {
    const lookup = this.#lookup;
    if (!lookup) return;
    const linked = new Set(this.#selected ? lookup.linked(this.#selected) : []);
    const times = this.#isByTime && lookup.figures.timing ? lookup.times : undefined;
    const slowest = [...lookup.times.values()].reduce((most, us) => Math.max(most, us), 0);
    this.element.classList.toggle("by-time", Boolean(times));
    for (const fold of this.#folds) fold.paintPicture(this.#selected?.name, linked, times, slowest);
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
