import { badge, fill, make, muted } from "./dom.js";
/** @import { Lookup } from "./lookup.js" */
/** @import { Choice, Choose } from "./types.js" */

const MOST_MATCHES = 50;

/** A box that finds nodes and values by any words of their name, operator, provider or fate. */
export class Search {
  /** @type {{choice: Choice, detail: string, text: string}[]} */
  #entries = [];
  /** @type {Choice[]} */
  #matches = [];
  #active = 0;
  /** @type {Lookup | undefined} */
  #lookup;
  #list = make("div", { className: "matches", role: "listbox", hidden: true, tabIndex: -1 });

  /** @param {Choose} choose */
  constructor(choose) {
    this.choose = choose;
    this.#list.id = `ortwgpu-${Math.random().toString(36).slice(2)}`;
    // The box keeps the focus, or the list would close under the click.
    this.#list.onmousedown = (event) => event.preventDefault();
    this.input = make("input", {
      type: "search",
      role: "combobox",
      placeholder: "Find a node",
      title: "Any words of a name, an operator, a provider or a fate",
      spellcheck: false,
      "aria-label": "Search",
      "aria-controls": this.#list.id,
      "aria-expanded": false,
      oninput: () => this.#find(),
      onclick: () => this.#find(),
      onblur: () => this.#setOpen(false),
      onkeydown: (/** @type {KeyboardEvent} */ event) => this.#onKey(event),
    });
    this.element = make("div", { className: "search" }, this.input, this.#list);
  }

  /** @param {Lookup} lookup */
  show(lookup) {
    this.#lookup = lookup;
    const nodes = [...new Set([...lookup.fates.keys(), ...lookup.nodes.keys()])].map((name) => {
      const fate = lookup.fates.get(name);
      const running = lookup.landing({ kind: "node", name });
      const remarks = [(fate ?? running)?.op_type, fate?.fate !== "runs" && fate?.fate];
      if (running?.is_fallback) remarks.push("fallback");
      const hidden = `${running?.label ?? ""} ${running?.op_type ?? ""} ${running?.caused_by?.join(" ") ?? ""}`;
      return entry({ kind: "node", name }, remarks.filter(Boolean).join(", "), hidden);
    });
    const values = [...lookup.values].map(([name, type]) => entry({ kind: "value", name }, `value, ${type}`, ""));
    this.#entries = [...nodes, ...values];
    if (!this.#list.hidden) this.#find();
  }

  #find() {
    const query = this.input.value.trim().replace(/^(["'])(.*)\1$/, "$2");
    const words = query.toLowerCase().split(/\s+/);
    const rank = (/** @type {{choice: Choice}} */ { choice: { kind, name } }) => {
      if (name === query) return 0;
      const operator = (this.#lookup?.fates.get(name) ?? this.#lookup?.nodes.get(name))?.op_type.toLowerCase();
      if (kind === "value") return 3;
      return words.includes(operator ?? "") || name.toLowerCase().endsWith(query.toLowerCase()) ? 1 : 2;
    };
    const found = this.#entries.filter(({ text }) => words.every((word) => text.includes(word)));
    const shown = [0, 1, 2, 3].flatMap((each) => found.filter((match) => rank(match) === each)).slice(0, MOST_MATCHES);
    this.#matches = shown.map(({ choice }) => choice);
    const options = shown.map(({ choice, detail }, index) => {
      const running = choice.kind === "node" && this.#lookup?.landing(choice);
      const properties = { role: "option", id: `${this.#list.id}-${index}`, onclick: () => this.#pick(index) };
      const name = make("span", { className: "name" }, choice.name);
      return make("div", properties, name, " ", muted(detail), " ", running && badge(running));
    });
    const rest = found.length - shown.length;
    const remark = rest ? `${rest} more: add a word to narrow it down.` : !found.length && "Nothing has these words.";
    fill(this.#list, ...options, remark && make("div", {}, muted(remark)));
    this.#setOpen(query !== "");
    this.#activate(0);
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (this.#list.hidden && (step || event.key === "Enter")) this.#find();
    else if (step) this.#activate((this.#active + step + this.#matches.length) % this.#matches.length);
    else if (event.key === "Enter") this.#pick(this.#active);
    else if (event.key === "Escape") this.#setOpen(false);
    else return;
    event.preventDefault();
  }

  /** @param {number} active */
  #activate(active) {
    this.#active = active;
    this.#list.querySelectorAll("[role=option]").forEach((option, index) => {
      option.ariaSelected = String(index === active);
      if (index !== active) return;
      this.input.setAttribute("aria-activedescendant", option.id);
      option.scrollIntoView({ block: "nearest" });
    });
  }

  /** @param {number} index */
  #pick(index) {
    if (!this.#matches[index]) return;
    this.#setOpen(false);
    this.choose(this.#matches[index]);
  }

  /** @param {boolean} isOpen */
  #setOpen(isOpen) {
    this.#list.hidden = !isOpen;
    this.input.ariaExpanded = String(isOpen);
  }
}

/**
 * @param {Choice} choice
 * @param {string} detail
 * @param {string} hidden More words that find it.
 */
function entry(choice, detail, hidden) {
  return { choice, detail, text: `${choice.name} ${detail} ${hidden}`.toLowerCase() };
}
