// The shapes of what scene.py, settings.py and widget.py send. This file holds no code.

/**
 * @typedef {{label: string, colour: string}} Badge
 *
 * @typedef {object} RunningNode
 * @property {string} name
 * @property {string} op_type
 * @property {string} provider
 * @property {string} label The provider's short name, or "copy".
 * @property {string} colour
 * @property {string} reason
 * @property {string[]} inputs
 * @property {string[]} outputs
 * @property {boolean} is_fallback
 * @property {string[] | null} caused_by Null unless it is a copy.
 *
 * @typedef {object} Fate What became of one of the model's own nodes.
 * @property {string} name
 * @property {string} op_type
 * @property {string} fate
 * @property {string | null} runs_as
 * @property {string} reason
 * @property {string[]} outputs
 * @property {string[]} weights
 * @property {[string, string][]} attributes
 * @property {boolean} can_move
 *
 * @typedef {object} Section The nodes from `start` up to `stop`, and their picture.
 * @property {string} title Empty if it is the whole graph.
 * @property {number} start
 * @property {number} stop
 * @property {string} contents
 * @property {Badge[]} shares
 * @property {string} omitted
 * @property {string} svg
 * @property {number} width
 * @property {number} height
 * @property {string[][]} boxes For each box of the picture, its node's name or its values' names.
 * @property {[number, number][]} edges For each edge of the picture, the boxes at its ends.
 *
 * @typedef {object} Scene
 * @property {string} name
 * @property {string} runtime ONNX Runtime's version, or empty for ortwgpu.
 * @property {Badge[]} shares
 * @property {Section[]} sections
 * @property {RunningNode[]} nodes
 * @property {Fate[]} fates
 * @property {[string, string][]} values Each name, with its type and shape.
 *
 * @typedef {{node: string, kernel: string, reason: string, grid: string, split_k: string | null, key: string}} Kernel
 * @typedef {Badge & {lane: string, node: string | null, start_us: number, us: number}} TimedEvent
 * @typedef {{node: string, us: number, fastest_us: number, slowest_us: number}} NodeTime
 * @typedef {{summary: string, wall_us: number, nodes: NodeTime[], events: TimedEvent[]}} Timing
 *
 * @typedef {object} Figures
 * @property {string} headlines
 * @property {string} tables
 * @property {Kernel[]} kernels
 * @property {[string, string][]} shaders Each key, with its WGSL as HTML.
 * @property {Timing | null} timing
 *
 * @typedef {"forced_nodes" | "forced_op_types" | "repairs"} ListField
 * @typedef {Record<ListField | "providers", string[]> & {[field: string]: any}} Settings
 * @typedef {{field: string, label: string, choices: string[], webgpu_option: string | null, is_ours: boolean}} Control
 *
 * @typedef {object} Offer
 * @property {(Badge & {name: string})[]} providers
 * @property {string} webgpu That provider's name.
 * @property {string} ours The runtime that is not ONNX Runtime.
 * @property {Control[]} controls
 * @property {string[]} op_types
 * @property {Settings} first
 * @property {string} comm The id of the widget's connection to the kernel.
 *
 * @typedef {{number: number, settings: Settings, action: "show" | "run" | "time" | "save", path?: string}} Request
 * @typedef {Badge & {rule: string, sentence: string, meaning: string}} Remedy Its label is the rule's kind.
 * @typedef {{verdict: string, report: string, offers: Remedy[], file_name: string}} Repair
 * @typedef {{name: string, type: string, range: string, first: string}} Weight
 * @typedef {{id: number, weights: Weight[], remedies: Remedy[] | null, problem: string}} Facts Null: it needs none.
 *
 * @typedef {object} Answer
 * @property {number} number That of the request.
 * @property {Settings} settings Those that the scene and the figures belong to.
 * @property {{heading: string, text: string} | null} problem
 * @property {string[]} failing The nodes that the problem names.
 * @property {string | null} effects Null before the first change.
 * @property {string} unmoved
 * @property {Repair | null} repair
 * @property {string} remark
 * @property {string} python
 *
 * @typedef {object} Model The part of anywidget's model that is used.
 * @property {(name: string) => any} get
 * @property {(name: string, value: any) => void} set
 * @property {() => void} save_changes
 * @property {(content: object) => void} send
 * @property {(event: string, listener: (content: any) => void) => void} on
 * @property {{kernel?: {hasComm?: (id: string) => boolean} | null}} [widget_manager]
 *
 * @typedef {{kind: "node" | "value", name: string}} Choice What the reader picked.
 * @typedef {(choice: Choice | null) => void} Choose
 */

export {};
