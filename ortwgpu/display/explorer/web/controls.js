import { badge, button, make, muted, refill } from "./dom.js";
/** @import { Link } from "./link.js" */
/** @import { Control } from "./types.js" */

const NO_ANSWER = "Python has not answered: a cell is running, or the kernel has ended and this cell must run again.";

/** The switches and lists, and the line that says what the last change did. */
export class Controls {
  element = make("div", { className: "controls" });
  status = make("div", { className: "status", role: "status" });
  /** @type {string[]} */
  #order = [];
  #drawn = "";

  /** @param {Link} link */
  constructor(link) {
    this.link = link;
  }

  show() {
    this.#showStatus();
    // An answer leaves the controls alone: replacing one under the pointer would lose a click.
    const { link } = this;
    if (JSON.stringify(link.settings) === this.#drawn) return;
    this.#drawn = JSON.stringify(link.settings);
    const isOurs = link.settings.runtime === link.offer.ours;
    const [runtime, ...options] = link.offer.controls.filter((control) => isOurs || !control.is_ours);
    refill(
      this.element,
      make(
        "div",
        { className: "bar" },
        this.#control(runtime),
        make("span", { className: "bar", role: "group", "aria-label": "Providers, in order" }, ...this.#providers()),
        ...options.map((control) => this.#control(control)),
        button("Reset", () => link.send(link.offer.first)),
      ),
      make("div", { className: "bar forced" }, this.#opTypes(), ...this.#forced()),
    );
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
  #control({ field, label, choices, webgpu_option: option }) {
    const { link } = this;
    const shared = { disabled: option !== null && !link.hasWebGpu, "aria-label": label };
    if (!choices.length) {
      const box = make("input", { ...shared, type: "checkbox", checked: link.settings[field] });
      box.onchange = () => link.send({ [field]: box.checked });
      return make("label", {}, box, label);
    }
    const menu = make("select", shared, ...choices.map((choice) => new Option(choice)));
    menu.value = link.settings[field];
    menu.onchange = () => link.send({ [field]: menu.value });
    return make("label", {}, label, menu);
  }

  /** Typing in a closed list changes it at every key, so this one waits for its button. */
  #opTypes() {
    const { link } = this;
    const types = link.offer.op_types.filter((type) => !link.settings.forced_op_types.includes(type));
    const disabled = !link.hasWebGpu || !types.length;
    const menu = make("select", { disabled, "aria-label": "Operator" }, ...types.map((type) => new Option(type, type)));
    const force = button("Move to the CPU", () => link.force("forced_op_types", [menu.value]), {
      disabled,
      "aria-label": "Move every node of this operator",
    });
    return make("span", { className: "bar" }, make("label", {}, "Every", menu), force);
  }

  #forced() {
    const { link } = this;
    const chips = (/** @type {"forced_nodes" | "forced_op_types"} */ field, /** @type {string} */ prefix) =>
      link.settings[field].map((name) => {
        const label = `Release ${prefix}${name}`;
        const text = `${prefix}${name.length > 28 ? "…" : ""}${name.slice(-28)} ×`;
        const release = () => link.release(field, [name]);
        return button(text, release, { className: "chip", title: label, "aria-label": label });
      });
    const all = [...chips("forced_op_types", "every "), ...chips("forced_nodes", "")];
    const releaseAll = () => link.send({ forced_nodes: [], forced_op_types: [] });
    return all.length ? [muted("Forced:"), ...all, all.length > 1 && button("Release all", releaseAll)] : [];
  }

  #showStatus() {
    const { link } = this;
    const { problem, effects, remark, settings } = link.answer;
    const stale = link.isStale && " The figures below belong to the earlier settings. ";
    const say = (/** @type {string} */ state, /** @type {import("./dom.js").Child[]} */ ...content) => {
      this.status.dataset.state = state;
      refill(this.status, ...content);
    };
    if (link.isWaiting) {
      const progress = link.model.get("progress");
      const doing = progress ? `${progress}.` : make("span", { className: "late" }, NO_ANSWER);
      say("working", make("b", {}, "Working… "), stale, doing);
    } else if (problem) {
      const again = button("Try again", () => link.send({}, link.request.action));
      const back = link.isStale && button("Go back to them", () => link.send(settings));
      say("problem", make("b", {}, problem.heading), " ", problem.text, make("div", {}, stale, back, " ", again));
    } else if (effects) {
      say("done", make("b", {}, "Last change: "), effects, remark && make("div", {}, remark));
    } else {
      say("new", muted("Click a node and move it, or switch a provider off. This line will say what that did."));
    }
  }
}
