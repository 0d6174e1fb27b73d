import { badge, button, copyButton, duration, fill, fromPython, make, muted, refill } from "./dom.js";
import { remedyList } from "./remedies.js";
/** @import { Child } from "./dom.js" */
/** @import { Link } from "./link.js" */
/** @import { Lookup } from "./lookup.js" */
/** @import { Choice, Choose, Fate, RunningNode, Weight } from "./types.js" */

const SHOWN_AT_FIRST = 6;

/** The panel beside the graph: the session's summary, or all about the chosen node or value. */
export class Details {
  element = make("aside", { className: "details", "aria-label": "Details" });
  /** @type {Choice | null} */
  #choice = null;

  /**
   * @param {Choose} choose
   * @param {Link} [link] A saved explorer has none, and can move nothing.
   */
  constructor(choose, link) {
    this.choose = choose;
    this.link = link;
  }

  /**
   * @param {Lookup} lookup
   * @param {Choice | null} choice
   */
  show(lookup, choice) {
    if (choice !== this.#choice) this.element.scrollTop = 0;
    this.#choice = choice;
    if (!choice) {
      const hint = "Click a node, or search for one, to see why it runs where it does.";
      refill(this.element, fromPython(lookup.figures.headlines), make("p", {}, muted(hint)));
      return;
    }
    const close = button("×", () => this.choose(null), { className: "close", "aria-label": "Back to the summary" });
    const parts = choice.kind === "node" ? this.#node(lookup, choice.name) : this.#value(lookup, choice.name);
    const share = !this.link && make("p", {}, copyButton("Copy a link to it", () => location.href));
    refill(this.element, close, ...parts, share);
  }

  /**
   * @param {Lookup} lookup
   * @param {string} name
   * @returns {Child[]}
   */
  #node(lookup, name) {
    const [fate, running] = [lookup.fates.get(name), lookup.landing({ kind: "node", name })];
    const isItself = running?.name === name;
    const sources = running ? (lookup.sources.get(running.name) ?? []) : [];
    const head = [
      make("h4", {}, (isItself ? running : fate)?.op_type, " ", running && badge(running)),
      make("div", { className: "name" }, name),
    ];
    const chosen = fate && !isItself ? [fate] : sources;
    const { remedies, weights } = this.#facts(chosen.map((each) => each.name));
    const settings = chosen.map((each) => attributes(each, chosen.length > 1));
    if (!running) return [...head, row(`It is ${fate?.fate}, and does not run`, fate?.reason), ...settings, weights];
    const links = (/** @type {string[]} */ names) => list(names, (each) => this.#link("node", each));
    const values = (/** @type {string[]} */ names) =>
      list(names, (each) => make("div", {}, this.#link("value", each), muted(lookup.values.get(each))));
    const linked = lookup.linked(running);
    const became = fate?.fate === "runs" ? "" : `is ${fate?.fate}, and `;
    return [
      ...head,
      this.#moves(running, chosen, fate),
      !isItself && row(`It ${became}runs as ${running.op_type}`, this.#link("node", running.name)),
      row("Why", isItself && fate?.fate !== "runs" ? running.reason : fate?.reason),
      remedies,
      linked.length > 0 && row(running.caused_by ? "Caused by" : "Copies that it causes", links(linked)),
      this.#time(lookup, running),
      ...settings,
      row("Reads", values(running.inputs)),
      row("Writes", values(running.outputs)),
      weights,
      ...this.#kernels(lookup, running),
      sources.some((source) => source.name !== running.name) &&
        row(
          "Stands for",
          list(sources, (each) => make("div", {}, this.#link("node", each.name), muted(each.op_type))),
        ),
    ];
  }

  /**
   * Places for what only Python knows. They are filled when it answers.
   * @param {string[]} nodes
   * @param {string[]} [values]
   */
  #facts(nodes, values) {
    const { link } = this;
    const [remedies, weights] = [make("div"), make("div")];
    link?.ask(nodes, values).then((facts) => {
      if (facts.remedies && link.hasWebGpu) fill(remedies, row("Remedy", remedyList(link, facts.remedies)));
      if (facts.weights.length) fill(weights, row("Weights", list(facts.weights, weight)));
      if (facts.problem) fill(weights, row("Weights", facts.problem));
    });
    return { remedies, weights };
  }

  /**
   * The buttons go by the controls, and not by the figures, so they answer at once while Python is still at work.
   * @param {RunningNode} running
   * @param {Fate[]} fates The model's nodes that would move.
   * @param {Fate | undefined} own
   */
  #moves(running, fates, own) {
    const { link } = this;
    const movable = fates.filter((fate) => fate.can_move);
    if (!link?.hasWebGpu || !movable.length) return null;
    const names = movable.map((fate) => fate.name);
    const [forced, types] = [link.movedWith(names), link.settings.forced_op_types];
    const type = movable.find((fate) => types.includes(fate.op_type))?.op_type;
    /** @type {Child[]} */
    const buttons = [];
    const add = (/** @type {string} */ label, /** @type {() => void} */ action) =>
      buttons.push(button(label, action, { className: buttons.length ? "" : "main" }));
    const move = (/** @type {string[]} */ moved) => () => {
      if (!own) this.choose({ kind: "node", name: moved[0] }); // the running node's name will not last
      link.add("forced_nodes", moved);
    };
    if (type) add(`Release every ${type}`, () => link.remove("forced_op_types", [type]));
    else if (forced.length) {
      const hasStayed = running.provider === link.offer.webgpu && !link.isStale;
      add(hasStayed ? "Stop forcing it" : "Move back", () => link.remove("forced_nodes", forced));
      const others = forced.some((name) => !names.includes(name));
      if (others) add(`Only this one of ${forced.length}`, () => link.remove("forced_nodes", names));
    } else if (running.provider === link.offer.webgpu) {
      add(names.length > 1 ? `Move its ${names.length} nodes to the CPU` : "Move to the CPU", move(names));
      if (names.length > 1 && own?.can_move) add(`Only the ${own.op_type}`, move([own.name]));
    }
    return buttons.length > 0 && make("div", { className: "bar" }, ...buttons);
  }

  /**
   * @param {Lookup} lookup
   * @param {RunningNode} node
   */
  #time(lookup, node) {
    if (!lookup.figures.timing) return null;
    const time = lookup.timed.get(node.name);
    if (!time) return row("Time", muted("Nothing is done for it in a warm run."));
    const share = ((100 * time.us) / (lookup.totalTime || 1)).toFixed(1);
    const spread = `${duration(time.fastest_us)} to ${duration(time.slowest_us)}`;
    return row("Time", make("b", {}, duration(time.us)), muted(` (${spread}), ${share}% of all nodes' time`));
  }

  /**
   * @param {Lookup} lookup
   * @param {RunningNode} node
   * @returns {Child[]}
   */
  #kernels(lookup, node) {
    const { link } = this;
    if (lookup.scene.runtime) return [];
    if (!lookup.figures.kernels.length && node.provider === link?.offer.webgpu && !node.caused_by) {
      return [row("Kernel", button("Run to see kernels", () => link.send({}, "run")))];
    }
    return (lookup.kernels.get(node.name) ?? []).map(({ kernel, grid, split_k: splitK, reason, key }) => {
      const source = make("div");
      const ontoggle = () => fill(source, fromPython(lookup.shaders.get(key) ?? ""));
      return row(
        "Kernel",
        make("div", {}, make("b", {}, kernel), muted(` grid ${grid}`, splitK && `, Split-K ${splitK}`)),
        reason,
        make("details", { ontoggle }, make("summary", {}, "WGSL"), source),
      );
    });
  }

  /**
   * @param {Lookup} lookup
   * @param {string} name
   * @returns {Child[]}
   */
  #value(lookup, name) {
    const writer = lookup.writers.get(name)?.name ?? lookup.modelWriters.get(name);
    const readers = (lookup.readers.get(name) ?? lookup.modelReaders.get(name) ?? []).map((node) => node.name);
    const isGone = !lookup.writers.has(name) && !lookup.readers.has(name);
    return [
      make("h4", {}, "Value"),
      make("div", { className: "name" }, name),
      row("Type and shape", lookup.values.get(name)),
      this.#facts([], [name]).weights,
      isGone && make("p", {}, "It is in the model, but no running node reads or writes it under this name."),
      writer !== undefined && row("Written by", this.#link("node", writer)),
      readers.length > 0 &&
        row(
          "Read by",
          list(readers, (each) => this.#link("node", each)),
        ),
    ];
  }

  /**
   * @param {Choice["kind"]} kind
   * @param {string} name
   */
  #link(kind, name) {
    return button(name, () => this.choose({ kind, name }), { className: "link name" });
  }
}

/**
 * @param {string} label
 * @param {...Child} content
 */
function row(label, ...content) {
  return make("section", {}, make("h5", {}, label), ...content);
}

/**
 * @param {Fate} fate
 * @param {boolean} isOneOfSeveral
 */
function attributes({ op_type: operator, attributes: pairs }, isOneOfSeveral) {
  return pairs.length > 0 && row(isOneOfSeveral ? `Attributes of its ${operator}` : "Attributes", table(pairs));
}

/** @param {Weight} weight */
function weight({ name, type, range, first }) {
  const facts = Object.entries({ type, range, "first values": first }).filter(([, text]) => text);
  return make("div", { className: "weight" }, make("div", { className: "name" }, name), table(facts));
}

/** @param {[string, string][]} pairs */
function table(pairs) {
  return make("dl", {}, ...pairs.flatMap(([name, text]) => [make("dt", {}, name), make("dd", {}, text)]));
}

/**
 * @template Item
 * @param {Item[]} items
 * @param {(item: Item) => Child} show
 */
function list(items, show) {
  const rest = items.slice(SHOWN_AT_FIRST);
  const more = rest.length > 0 && make("details", {}, make("summary", {}, `${rest.length} more`), ...rest.map(show));
  return make("div", {}, ...items.slice(0, SHOWN_AT_FIRST).map(show), more);
}
