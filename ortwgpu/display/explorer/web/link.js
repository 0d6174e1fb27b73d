/** @import { Answer, Model, Offer, Request, Settings } from "./types.js" */

/** The way to Python. A request holds the whole of the settings, so quick changes add up and none is lost. */
export class Link {
  /** @param {Model} model */
  constructor(model) {
    this.model = model;
    /** @type {Offer} */
    this.offer = model.get("offer");
  }

  /** @returns {Request} */
  get request() {
    return this.model.get("request");
  }

  /** @returns {Answer} */
  get answer() {
    return this.model.get("answer");
  }

  get settings() {
    return this.request.settings;
  }

  get hasWebGpu() {
    return this.settings.providers.includes(this.offer.webgpu);
  }

  get isWaiting() {
    return this.answer.number !== this.request.number;
  }

  /** Whether the figures were made with other settings than the controls show. */
  get isStale() {
    const differs = (/** @type {string} */ field) =>
      JSON.stringify(this.settings[field]) !== JSON.stringify(this.answer.settings[field]);
    return Object.keys(this.settings).some(differs);
  }

  /**
   * @param {Partial<Settings>} changes
   * @param {Request["action"]} [action]
   */
  send(changes, action = "show") {
    this.model.set("request", { number: this.request.number + 1, settings: { ...this.settings, ...changes }, action });
    this.model.save_changes();
  }

  /**
   * @param {"forced_nodes" | "forced_op_types"} field
   * @param {string[]} names
   */
  force(field, names) {
    this.send({ [field]: [...new Set([...this.settings[field], ...names])] });
  }

  /**
   * @param {"forced_nodes" | "forced_op_types"} field
   * @param {string[]} names
   */
  release(field, names) {
    this.send({ [field]: this.settings[field].filter((name) => !names.includes(name)) });
  }
}
