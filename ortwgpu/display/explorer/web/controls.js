import { badge, button, make, muted, refill } from "./dom.js";
/** @import { Link } from "./link.js" */
/** @import { Control, ListField } from "./types.js" */

/** The toolbar's switches and its menu of settings, and the row that lists what has been forced and repaired. */
export class Controls {
  switches = make("span", { className: "bar" });
  #panel = make("div", { className: "panel" });
  #heading = make("summary");
  menu = make("details", { className: "menu" }, this.#heading, this.#panel);
  chips = make("div", { className: "bar chips" });
  /** @type {string[]} */
  #order = [];
  #drawn = "";

  /** @param {Link} link */
  constructor(link) {
    this.link = link;
  }

  show() {
    // An answer leaves the controls alone: replacing one under the pointer would lose a click.
    const { link } = this;
    if (JSON.stringify(link.settings) === this.#drawn) return;
    this.#drawn = JSON.stringify(link.settings);
    const [runtime, ...options] = link.offer.controls.filter((control) => !link.isReal || !control.is_ours);
    const changed = options.filter(({ field }) => link.settings[field] !== link.offer.first[field]).length;
    this.#heading.textContent = changed ? `Settings (${changed})` : "Settings";
    refill(
      this.switches,
      this.#input(runtime),
      make("span", { className: "bar", role: "group", "aria-label": "Providers, in order" }, ...this.#providers()),
    );
    refill(
      this.#panel,
      ...options.map((control) => make("label", {}, control.label, this.#input(control))),
      this.#opTypes(),
      button("Reset", () => link.send(link.offer.first)),
    );
    refill(this.chips, ...this.#chips());
  }

  /** A provider that is switched off keeps its place in the row. */
  #providers() {
    const { link } = this;
    const on = link.settings.providers;
    const turns = [...on];
    const known = [...new Set([...this.#order, ...on, ...link.offer.providers.map(({ name }) => name)])];
    this.#order = known.map((name) => (on.includes(name) ? (turns.shift() ?? name) : name));
    return this.#order.map((name) => {
      const provider = link.offer.providers.find((each) => each.name === name) ?? { label: name, colour: "grey" };
      const onchange = () =>
        link.send({ providers: this.#order.filter((each) => on.includes(each) !== (each === name)) });
      const turn = on.indexOf(name);
      const box = make("input", { type: "checkbox", checked: turn >= 0, onchange, "aria-label": provider.label });
      const raise = () => link.send({ providers: on.with(turn - 1, name).with(turn, on[turn - 1]) });
      const label = `Ask ${provider.label} earlier`;
      const swap = turn > 0 && button("⇄", raise, { title: label, "aria-label": label });
      return make("span", { className: "bar" }, swap, make("label", {}, box, badge(provider)));
    });
  }

  /** @param {Control} control */
  #input({ field, label, choices, webgpu_option: option }) {
    const { link } = this;
    const shared = { disabled: option !== null && !link.hasWebGpu, "aria-label": label, title: label };
    if (!choices.length) {
      const box = make("input", { ...shared, type: "checkbox", checked: link.settings[field] });
      box.onchange = () => link.send({ [field]: box.checked });
      return box;
    }
    const menu = make("select", shared, ...choices.map((choice) => new Option(choice)));
    menu.value = link.settings[field];
    menu.onchange = () => link.send({ [field]: menu.value });
    return menu;
  }

  /** Typing in a closed list changes it at every key, so this one waits for its button. */
  #opTypes() {
    const { link } = this;
    const types = link.offer.op_types.filter((type) => !link.settings.forced_op_types.includes(type));
    const disabled = !link.hasWebGpu || !types.length;
    const menu = make("select", { disabled, "aria-label": "Operator" }, ...types.map((type) => new Option(type, type)));
    const force = button("Force them all", () => link.add("forced_op_types", [menu.value]), { disabled });
    return make("div", { className: "bar" }, make("label", {}, "On the CPU, every", menu), force);
  }

  #chips() {
    const { link } = this;
    const chips = (/** @type {ListField} */ field, /** @type {string} */ verb, prefix = "") =>
      link.settings[field].map((name) => {
        const label = `${verb} ${prefix}${name}`;
        const text = `${prefix}${name.length > 32 ? "…" : ""}${name.slice(-32)} ×`;
        return button(text, () => link.remove(field, [name]), { className: "chip", title: label, "aria-label": label });
      });
    const forced = [...chips("forced_op_types", "Release", "every "), ...chips("forced_nodes", "Release")];
    const repairs = chips("repairs", "Undo");
    return [
      ...(forced.length ? [muted("Forced:"), ...forced] : []),
      forced.length > 1 && button("Release all", () => link.send({ forced_nodes: [], forced_op_types: [] })),
      ...(repairs.length ? [muted("Repaired with:"), ...repairs] : []),
    ];
  }
}
