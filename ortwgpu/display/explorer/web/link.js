/** @import { Answer, Facts, ListField, Model, Offer, Request, Settings } from "./types.js" */

const PATIENCE_MS = 4000;

/** The way to Python. A request holds the whole of the settings, so quick changes add up and none is lost. */
export class Link {
  /** @type {string[][]} Nodes that were moved to the CPU by one change. */
  #moves = [];
  /** @type {Map<number, (facts: Facts) => void>} */
  #asked = new Map();
  /** @type {Map<string, Promise<Facts>>} */
  #facts = new Map();
  #sentAt = Date.now();
  #wasConnected;

  /** @param {Model} model */
  constructor(model) {
    this.model = model;
    /** @type {Offer} */
    this.offer = model.get("offer");
    this.#wasConnected = this.#isConnected();
    let forced = this.offer.first.forced_nodes;
    const noteRequest = () => {
      const added = this.settings.forced_nodes.filter((name) => !forced.includes(name));
      if (added.length) this.#moves.unshift(added);
      [forced, this.#sentAt] = [this.settings.forced_nodes, Date.now()];
    };
    noteRequest();
    model.on("change:request", noteRequest);
    model.on("change:answer", () => this.#facts.clear());
    model.on("msg:custom", (/** @type {Facts} */ facts) => {
      this.#asked.get(facts.id)?.(facts);
      this.#asked.delete(facts.id);
    });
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

  get isReal() {
    return this.settings.runtime !== this.offer.ours;
  }

  /** Whether the kernel has ended or was restarted. Only JupyterLab tells. */
  get isCut() {
    return this.#wasConnected && !this.#isConnected();
  }

  #isConnected() {
    return Boolean(this.model.widget_manager?.kernel?.hasComm?.(this.offer.comm));
  }

  /** Whether Python has not even begun on the request. */
  get isSilent() {
    return this.isWaiting && !this.model.get("progress") && Date.now() - this.#sentAt > PATIENCE_MS;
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
   * @param {string} [path] Where to save.
   */
  send(changes, action = "show", path = "") {
    const settings = { ...this.settings, ...changes };
    this.model.set("request", { number: this.request.number + 1, settings, action, path });
    if (!this.isCut) this.model.save_changes();
  }

  /**
   * @param {string[]} nodes The model's own.
   * @param {string[]} values
   * @returns {Promise<Facts>}
   */
  ask(nodes, values = []) {
    const [id, question] = [Math.random(), JSON.stringify([nodes, values])]; // a widget may have several views
    const known = this.#facts.get(question);
    if (known) return known;
    if (!this.isCut) this.model.send({ id, nodes, values });
    const facts = new Promise((resolve) => this.#asked.set(id, resolve));
    this.#facts.set(question, facts);
    return facts;
  }

  /**
   * The forced ones among these nodes, and all that were moved along with them.
   * @param {string[]} names
   */
  movedWith(names) {
    const together = names.flatMap((name) => this.#moves.find((move) => move.includes(name)) ?? name);
    return this.settings.forced_nodes.filter((name) => together.includes(name));
  }

  /**
   * @param {ListField} field
   * @param {string[]} names
   */
  add(field, names) {
    this.send({ [field]: [...new Set([...this.settings[field], ...names])] });
  }

  /**
   * @param {ListField} field
   * @param {string[]} names
   */
  remove(field, names) {
    this.send({ [field]: this.settings[field].filter((name) => !names.includes(name)) });
  }
}
