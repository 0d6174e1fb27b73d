import { grouped } from "./dom.js";
/** @import { Choice, Figures, RunningNode, Scene } from "./types.js" */

/** A scene and its figures, by name. */
export class Lookup {
  /**
   * @param {Scene} scene
   * @param {Figures} figures
   */
  constructor(scene, figures) {
    const { nodes, fates } = scene;
    this.scene = scene;
    this.figures = figures;
    this.nodes = new Map(nodes.map((node) => [node.name, node]));
    this.fates = new Map(fates.map((fate) => [fate.name, fate]));
    this.values = new Map(scene.values);
    this.writers = new Map(nodes.flatMap((node) => node.outputs.map((value) => [value, node])));
    this.readers = grouped(nodes, (node) => new Set(node.inputs));
    this.modelWriters = new Map(fates.flatMap((fate) => fate.outputs.map((value) => [value, fate.name])));
    this.modelReaders = grouped(fates, (fate) => fate.weights);
    this.sources = grouped(fates, (fate) => [fate.runs_as ?? ""]);
    this.copies = grouped(nodes, (node) => node.caused_by ?? []);
    this.kernels = grouped(figures.kernels, (kernel) => [kernel.node]);
    this.shaders = new Map(figures.shaders);
    const timed = (figures.timing?.nodes ?? []).filter((row) => this.nodes.has(row.node));
    this.timed = new Map(timed.map((row) => [row.node, row]));
    this.times = new Map(timed.map((row) => [row.node, row.us]));
    this.totalTime = [...this.times.values()].reduce((sum, us) => sum + us, 0);
  }

  /** @param {Choice} choice */
  has({ kind, name }) {
    return kind === "value" ? this.values.has(name) : this.nodes.has(name) || this.fates.has(name);
  }

  /**
   * The running node that a choice lands on: itself, what it became, or what writes or reads the value.
   * @param {Choice | null} choice
   * @returns {RunningNode | undefined}
   */
  landing(choice) {
    if (!choice) return undefined;
    const { kind, name } = choice;
    if (kind === "node") return this.nodes.get(name) ?? this.nodes.get(this.fates.get(name)?.runs_as ?? "");
    const inModel = this.modelWriters.get(name) ?? this.modelReaders.get(name)?.[0].name ?? "";
    return this.writers.get(name) ?? this.readers.get(name)?.[0] ?? this.landing({ kind: "node", name: inModel });
  }

  /**
   * The nodes that caused a copy, or the copies that a node causes.
   * @param {RunningNode} node
   */
  linked(node) {
    return node.caused_by ?? (this.copies.get(node.name) ?? []).map((copy) => copy.name);
  }

  /** @param {RunningNode} node */
  before(node) {
    return node.inputs.flatMap((value) => this.writers.get(value) ?? []);
  }

  /** @param {RunningNode} node */
  after(node) {
    return node.outputs.flatMap((value) => this.readers.get(value) ?? []);
  }
}
