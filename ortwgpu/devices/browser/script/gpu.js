// The commands that Python may give, in WebGPU calls. `plain.py` does the same in Python, and explains the calls.

import { Timer } from "./timer.js";

/** @typedef {[program: number, bindings: [buffer: number, segment: number][], offset: number, size: number]} Command */
/** @typedef {{pipeline: GPUComputePipeline, layout: GPUBindGroupLayout, writable: boolean[]}} Program */
/** @typedef {{pipeline: GPUComputePipeline, group: GPUBindGroup, grid: Uint32Array}} Launch */

const MOST_VARIANTS = 4; // bind groups kept for one command: inputs and outputs take turns in a few buffers
const FIRST_SUBMIT = 16; // commands, so that the GPU starts while the rest is encoded
const LATER_SUBMITS = 128;
/** @type {GPUErrorFilter[]} */
const ERROR_KINDS = ["internal", "validation", "out-of-memory"];

/** After this, buffers that Python counts on are missing, so the device is given up. */
export class OutOfMemory extends Error {}

/** What is kept of a tape between runs. Its `words` are the buffers' numbers, the grids, and then the uniforms. */
class Outline {
  /**
   * @param {GPUDevice} device @param {Program[]} programs @param {Command[]} commands @param {string[]} roles
   * @param {number} segmentBytes @param {number} wordCount
   */
  constructor(device, programs, commands, roles, segmentBytes, wordCount) {
    this.device = device;
    this.programs = programs;
    this.commands = commands;
    this.roles = roles;
    this.segmentBytes = segmentBytes;
    this.words = new Uint32Array(wordCount);
    this.uniformWords = this.words.subarray(roles.length + 3 * commands.length);
    const usage = GPUBufferUsage.UNIFORM | GPUBufferUsage.COPY_DST;
    this.uniforms = device.createBuffer({ size: this.uniformWords.byteLength, usage });
    this.variants = commands.map(() => /** @type {Map<string, GPUBindGroup>} */ (new Map()));
  }

  /** @param {Uint32Array} changes pairs of a position and a word */
  update(changes) {
    for (let at = 0; at < changes.length; at += 2) this.words[changes[at]] = changes[at + 1];
    if (changes[changes.length - 2] >= this.words.length - this.uniformWords.length) {
      this.device.queue.writeBuffer(this.uniforms, 0, this.uniformWords);
    }
  }

  /** @param {number} index @param {Map<number, GPUBuffer>} buffers @returns {Launch} */
  launch(index, buffers) {
    const [program, bindings, offset, size] = this.commands[index];
    const { pipeline, layout } = this.programs[program];
    const variants = this.variants[index];
    const key = bindings.map(([buffer]) => this.words[buffer]).join();
    if (!variants.has(key)) {
      if (variants.size >= MOST_VARIANTS) variants.clear();
      const resources = bindings.map(([number, segment]) => {
        const buffer = found(buffers, this.words[number]);
        const start = segment * this.segmentBytes;
        return { buffer, offset: start, size: Math.min(this.segmentBytes, buffer.size - start) };
      });
      resources.push({ buffer: this.uniforms, offset, size });
      const entries = resources.map((resource, binding) => ({ binding, resource }));
      variants.set(key, this.device.createBindGroup({ layout, entries }));
    }
    const gridAt = this.roles.length + 3 * index;
    return { pipeline, group: found(variants, key), grid: this.words.subarray(gridAt, gridAt + 3) };
  }

  /** The numbers of the buffers that the tape writes and that outlive it. */
  results() {
    const written = this.commands.flatMap(([program, bindings]) =>
      bindings.filter(([buffer], slot) => this.programs[program].writable[slot] && this.roles[buffer] !== "scratch"),
    );
    return [...new Set(written.map(([buffer]) => this.words[buffer]))];
  }
}

export class Gpu {
  /** @type {Map<number, GPUBuffer>} */ #buffers = new Map();
  /** @type {Map<number, Promise<Program>>} */ #programs = new Map();
  /** @type {Map<number, Outline>} */ #outlines = new Map();
  /** @type {GPUBuffer | undefined} */ #staging;
  #device;
  #timer;

  /** @param {GPUDevice} device */
  constructor(device) {
    this.#device = device;
    this.#timer = new Timer(device, (ranges) => this.#download(ranges));
    for (const kind of ERROR_KINDS) device.pushErrorScope(kind);
  }

  /** @param {number} number @param {string} code @param {boolean[]} writable */
  async compile(number, code, writable) {
    const program = compiled(this.#device, code, writable);
    this.#programs.set(number, program);
    await program;
  }

  /** @param {number} number */
  forgetPipeline(number) {
    this.#programs.delete(number);
  }

  /** @param {number} number @param {number} size */
  allocate(number, size) {
    const usage = GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST;
    this.#buffers.set(number, this.#device.createBuffer({ size, usage }));
  }

  /** @param {number} number */
  release(number) {
    this.#buffers.get(number)?.destroy();
    this.#buffers.delete(number);
  }

  /** @param {number} number @param {number} offset @param {Uint8Array<ArrayBuffer>} bytes */
  write(number, offset, bytes) {
    this.#device.queue.writeBuffer(found(this.#buffers, number), offset, bytes);
  }

  /**
   * @param {number} serial @param {number[]} numbers @param {Command[]} commands @param {string[]} roles
   * @param {number} segmentBytes @param {number} wordCount
   */
  async outline(serial, numbers, commands, roles, segmentBytes, wordCount) {
    const programs = await Promise.all(numbers.map((number) => found(this.#programs, number)));
    this.#outlines.set(serial, new Outline(this.#device, programs, commands, roles, segmentBytes, wordCount));
  }

  /** @param {number} serial */
  forgetOutline(serial) {
    this.#outlines.get(serial)?.uniforms.destroy();
    this.#outlines.delete(serial);
  }

  /** @param {number} serial @param {Uint8Array} changes */
  update(serial, changes) {
    found(this.#outlines, serial).update(new Uint32Array(changes.slice().buffer));
  }

  /** @param {number} serial */
  run(serial) {
    const outline = found(this.#outlines, serial);
    for (let index = 0; index < outline.commands.length; ) {
      const stop = Math.min(index + (index ? LATER_SUBMITS : FIRST_SUBMIT), outline.commands.length);
      const encoder = this.#device.createCommandEncoder();
      const pass = encoder.beginComputePass();
      for (; index < stop; index++) {
        const { pipeline, group, grid } = outline.launch(index, this.#buffers);
        pass.setPipeline(pipeline);
        pass.setBindGroup(0, group);
        pass.dispatchWorkgroups(grid[0], grid[1], grid[2]);
      }
      pass.end();
      this.#device.queue.submit([encoder.finish()]);
    }
  }

  /** @param {number} serial */
  async time(serial) {
    const outline = found(this.#outlines, serial);
    const launches = outline.commands.map((_, index) => outline.launch(index, this.#buffers));
    const results = outline.results().map((number) => found(this.#buffers, number));
    return new Uint8Array(new Float64Array(await this.#checked(this.#timer.time(launches, results))).buffer);
  }

  /** @param {[buffer: number, offset: number, size: number][]} ranges */
  read(ranges) {
    const reading = this.#download(ranges.map(([number, ...place]) => [found(this.#buffers, number), ...place]));
    return this.#checked(reading, Promise.resolve());
  }

  /**
   * Gives the outcome of `work`, unless WebGPU has complained of anything since the last check.
   * @template T @param {Promise<T>} work @param {Promise<unknown>} submitted
   */
  async #checked(work, submitted = work) {
    await Promise.allSettled([submitted]);
    const popped = ERROR_KINDS.map(() => this.#device.popErrorScope());
    for (const kind of ERROR_KINDS) this.#device.pushErrorScope(kind);
    const [[memory, ...others]] = await Promise.all([Promise.all(popped), Promise.allSettled([work])]);
    if (memory) throw new OutOfMemory(memory.message);
    for (const error of others) if (error) throw new Error(`The browser's WebGPU says: ${error.message}`);
    return work;
  }

  /** @param {[buffer: GPUBuffer, offset: number, size: number][]} ranges */
  async #download(ranges) {
    const device = this.#device;
    if (!ranges.length) await device.queue.onSubmittedWorkDone();
    const bytes = new Uint8Array(ranges.reduce((sum, [, , size]) => sum + size, 0));
    // One turn, unless the ranges together are larger than a buffer may be.
    for (let next = 0, done = 0; next < ranges.length; ) {
      const size = Math.min(bytes.length - done, device.limits.maxBufferSize);
      if (!this.#staging || this.#staging.size < size) {
        this.#staging?.destroy();
        this.#staging = device.createBuffer({ size, usage: GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST });
      }
      const encoder = device.createCommandEncoder();
      let filled = 0;
      do {
        const [buffer, offset, length] = ranges[next++];
        encoder.copyBufferToBuffer(buffer, offset, this.#staging, filled, length);
        filled += length;
      } while (next < ranges.length && filled + ranges[next][2] <= size);
      device.queue.submit([encoder.finish()]);
      await this.#staging.mapAsync(GPUMapMode.READ, 0, filled);
      bytes.set(new Uint8Array(this.#staging.getMappedRange(0, filled)), done);
      this.#staging.unmap();
      done += filled;
    }
    return bytes;
  }
}

/** @param {GPUDevice} device @param {string} code @param {boolean[]} writable @returns {Promise<Program>} */
async function compiled(device, code, writable) {
  /** @type {GPUBufferBindingType[]} */
  const types = [...writable.map((each) => (each ? "storage" : "read-only-storage")), "uniform"];
  const entries = types.map((type, binding) => ({ binding, visibility: GPUShaderStage.COMPUTE, buffer: { type } }));
  device.pushErrorScope("validation"); // a student's mistake is no error of the next run
  const layout = device.createBindGroupLayout({ entries });
  const module = device.createShaderModule({ code });
  const pipeline = device.createComputePipelineAsync({
    layout: device.createPipelineLayout({ bindGroupLayouts: [layout] }),
    compute: { module, entryPoint: "main" },
  });
  const complaint = device.popErrorScope().catch(() => null);
  try {
    return { pipeline: await pipeline, layout, writable };
  } catch (error) {
    const lines = code.split("\n");
    const errors = (await module.getCompilationInfo()).messages.filter(({ type }) => type === "error");
    const told = errors.map(({ message, lineNum, linePos }) =>
      lineNum ? `Line ${lineNum}, column ${linePos}: ${message}\n${lines[lineNum - 1]}` : message,
    );
    throw new Error(told.join("\n") || ((await complaint)?.message ?? String(error)));
  }
}

/** @template K, V @param {Map<K, V>} map @param {K} key @returns {V} */
function found(map, key) {
  const value = map.get(key);
  if (value === undefined) throw new Error(`The page has nothing with the number ${key}.`);
  return value;
}
