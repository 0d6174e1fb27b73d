import { badge, button, duration, fill, fromPython, make, muted } from "./dom.js";
/** @import { Lookup } from "./lookup.js" */
/** @import { Choose } from "./types.js" */

const LANES = ["host", "copy", "network", "device"];
const SLOWEST_SHOWN = 5;

/** One timed run in lanes, and its slowest nodes. A click here chooses a node, and the chosen node stands out here. */
export class Timeline {
  element = make("div", { className: "timeline", hidden: true });
  /** @type {{node: string | null, element: HTMLElement}[]} */
  #marks = [];

  /** @param {Choose} choose */
  constructor(choose) {
    this.choose = choose;
  }

  /** @param {Lookup} lookup */
  show(lookup) {
    const { timing } = lookup.figures;
    this.element.hidden = !timing;
    this.#marks = [];
    if (!timing) return;
    const percent = (/** @type {number} */ us) => `${(100 * us) / timing.wall_us}%`;
    const lanes = LANES.flatMap((lane) => {
      const events = timing.events.filter((event) => event.lane === lane);
      const bars = events.map(({ node, label, colour, start_us: start, us }) => {
        const element = make("div", {
          title: `${node ?? label}: ${duration(us)}`,
          style: `left:${percent(start)};width:${percent(us)};--colour:${colour}`,
          onclick: node && lookup.nodes.has(node) ? () => this.choose({ kind: "node", name: node }) : null,
        });
        this.#marks.push({ node, element });
        return element;
      });
      return bars.length ? [muted(lane), make("div", { className: "lane" }, ...bars)] : [];
    });
    const keys = new Map(timing.events.map((event) => [event.label, event]));
    const end = `${duration(timing.wall_us)}, with the cost of timing`;
    const axis = make("div", { className: "axis" }, muted("0"), muted(end));
    fill(
      this.element,
      make("div", { className: "bar" }, make("b", {}, "One timed run"), ...[...keys.values()].map(badge)),
      make("div", { className: "lanes" }, ...lanes, muted(), axis),
      make("div", { className: "pair" }, this.#slowest(lookup), fromPython(timing.summary)),
    );
  }

  /** @param {string | undefined} selected */
  select(selected) {
    for (const { node, element } of this.#marks) element.classList.toggle("selected", node === selected);
  }

  /** @param {Lookup} lookup */
  #slowest(lookup) {
    const slowest = [...lookup.times].sort(([, a], [, b]) => b - a).slice(0, SLOWEST_SHOWN);
    const rows = slowest.flatMap(([name, us]) => [
      make("span", {}, duration(us)),
      button(name, () => this.choose({ kind: "node", name }), { className: "link name" }),
    ]);
    return make("div", {}, make("h5", {}, "Slowest nodes"), make("div", { className: "slowest" }, ...rows));
  }
}
