import { badge, button, duration, fill, make, muted } from "./dom.js";
/** @import { Graph } from "./graph.js" */
/** @import { Lookup } from "./lookup.js" */
/** @import { Section } from "./types.js" */

const SVG = "http://www.w3.org/2000/svg";

/** One section: a heading that opens and folds it, and its picture. */
export class Fold {
  isOpen = false;
  #time = muted();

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
    const title = make("div", { className: "title" }, make("b", {}, section.title));
    title.append(...section.shares.map(badge), this.#time);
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
    if (!isOpen) this.setDrawn(false);
    this.isOpen = isOpen;
    this.picture.hidden = !isOpen;
    this.heading.ariaExpanded = String(isOpen);
    this.element.classList.toggle("open", isOpen && !this.heading.hidden);
  }

  /** @param {boolean} isDrawn An open picture keeps its size, whether it is drawn or not. */
  setDrawn(isDrawn) {
    if (isDrawn !== this.picture.hasChildNodes()) this.picture.innerHTML = isDrawn ? this.section.svg : "";
    this.heading.classList.toggle("sticky", isDrawn); // hundreds of sticky ones would slow scrolling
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
    if (!this.picture.hasChildNodes()) return;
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
