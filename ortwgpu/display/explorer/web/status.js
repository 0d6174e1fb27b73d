import { button, fill, fromPython, make, muted, refill } from "./dom.js";
import { remedyList } from "./remedies.js";
/** @import { Child } from "./dom.js" */
/** @import { Link } from "./link.js" */
/** @import { Repair } from "./types.js" */

const RUN_AGAIN = "run this cell again.";

/** The lines under the toolbar, which say what the last change did, or why it did nothing. */
export class Status {
  element = make("div", { className: "status", role: "status" });
  #fileName = make("input", { type: "text", spellcheck: false, "aria-label": "File name" });
  #said = "";

  /** @param {Link} link */
  constructor(link) {
    this.link = link;
  }

  show() {
    const { link } = this;
    const progress = link.model.get("progress");
    const situation = JSON.stringify([link.request.number, link.answer.number, progress, link.isCut, link.isSilent]);
    if (situation === this.#said) return;
    this.#said = situation;
    const { problem, effects, unmoved, remark, repair } = link.answer;
    const stale = link.isStale && " The figures below belong to the earlier settings. ";
    if (link.isCut) {
      this.#say("problem", "The kernel has ended or was restarted.", `To use the controls, ${RUN_AGAIN}`, stale);
    } else if (link.isSilent) {
      this.#say("problem", "Python has not answered.", `Wait if a cell is running. If none is, ${RUN_AGAIN}`, stale);
    } else if (link.isWaiting) {
      this.#say("working", "Working…", stale, progress && `${progress}.`);
    } else if (problem) {
      const verdict = !stale && repair && this.#repair(repair); // a stale one would vouch for other settings
      this.#say("problem", problem.heading, problem.text, this.#waysOut(stale), verdict);
    } else if (effects === null) {
      const hint = "Click a node and move it, or switch a provider off. This line will say what that did.";
      this.#say(unmoved ? "unchanged" : "new", "", unmoved || muted(hint));
    } else {
      const more = [unmoved, remark].filter(Boolean).map((text) => make("div", {}, text));
      const [heading, text] = effects ? ["Last change:", effects] : ["Nothing changed:", "no node has moved."];
      this.#say(effects && !unmoved ? "done" : "unchanged", heading, text, ...more, repair && this.#repair(repair));
    }
  }

  /**
   * @param {string} state
   * @param {string} heading
   * @param {...Child} content
   */
  #say(state, heading, ...content) {
    this.element.dataset.state = state;
    refill(this.element, make("b", {}, heading), " ", ...content);
  }

  /** @param {Child} stale */
  #waysOut(stale) {
    const { link } = this;
    const { action, path } = link.request;
    const again = action !== "save" && button("Try again", () => link.send({}, action, path));
    const back = link.isStale && button("Go back to them", () => link.send(link.answer.settings));
    const remedies = make("div");
    if (link.answer.failing.length) {
      link.ask(link.answer.failing).then((facts) => fill(remedies, remedyList(link, facts.remedies ?? [])));
    }
    return make("div", {}, stale, back, " ", again, remedies);
  }

  /** @param {Repair} repair */
  #repair(repair) {
    const { link } = this;
    this.#fileName.value ||= repair.file_name;
    const undo = button("Undo", () => link.send({ repairs: link.settings.repairs.slice(0, -1) }));
    const save = button("Save the repaired model", () => link.send({}, "save", this.#fileName.value));
    const offers = repair.offers.length > 0 && remedyList(link, repair.offers, true);
    const row = make("div", { className: "bar" }, undo, save, "as", this.#fileName);
    return make("div", {}, fromPython(repair.verdict), offers, row);
  }
}
