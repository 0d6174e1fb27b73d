// Times each dispatch of a tape.
//
// Browsers round timestamps, or have none, and most dispatches are shorter than one step of such a clock. So those are
// repeated, and their time is divided. A repeated dispatch may add to its output again, so repeats are a rehearsal:
// the tape runs once for its results, and the buffers that outlive it are put back after the repeats.

/** @typedef {import("./gpu.js").Launch} TimedLaunch */
/** @typedef {[start: number, duration: number]} Span microseconds; negative where the clock failed */

const [EXACT, ROUNDED, WALL_CLOCK] = [0, 1, 2];
const MOST_PASSES = 512; // Metal allows about 1,300 in flight
const MOST_REPEATS = 128;
const STEPS_WANTED = 16; // of a rounded clock in one measurement, so that rounding costs about 3%
const COARSE_NS = 10_000n;
const WALL_CLOCK_US = 4000; // one measurement by the wall clock

export class Timer {
  /** @type {{set: GPUQuerySet, resolved: GPUBuffer} | undefined} */ #queries;
  #stepNs = 0n; // what divides all the timestamps so far
  #device;
  #download;

  /** @param {GPUDevice} device @param {(ranges: [GPUBuffer, number, number][]) => Promise<Uint8Array>} download */
  constructor(device, download) {
    this.#device = device;
    this.#download = download;
  }

  /**
   * Runs the launches. Gives the clock, its step in µs, the most repeats, the ms spent on repeating, and the spans.
   * @param {TimedLaunch[]} launches @param {GPUBuffer[]} results
   */
  async time(launches, results) {
    const once = launches.map(() => 1);
    const hasTimestamps = this.#device.features.has("timestamp-query");
    const first = hasTimestamps ? await this.#byTimestamps(launches, once) : await this.#whole(launches);
    const isRounded = this.#stepNs >= COARSE_NS;
    // The step stays 0 where a browser offers timestamps, and gives only zeros.
    if (this.#stepNs > 0n && !isRounded) return [EXACT, 0, 1, 0, ...first.flat()];

    const began = performance.now();
    const usage = GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST;
    const copies = results.map(({ size }) => this.#device.createBuffer({ size, usage }));
    this.#copy(results, copies);
    try {
      const stepUs = Number(this.#stepNs) / 1e3;
      const wantedUs = isRounded ? STEPS_WANTED * stepUs : WALL_CLOCK_US;
      const rough = isRounded ? first : await this.#byWallClock(launches, once);
      // Even the shortest dispatch reads as a whole step, if the clock happens to move on during it.
      const repeats = rough.map(([, us]) => Math.ceil(wantedUs / Math.max(us - stepUs, wantedUs / MOST_REPEATS)));
      const totals = await (isRounded ? this.#byTimestamps(launches, repeats) : this.#byWallClock(launches, repeats));
      let clock = 0;
      const spans = totals.flatMap(([, total], index) => {
        const us = total / repeats[index];
        return us < 0 ? [-1, -1] : [(clock += us) - us, us];
      });
      return [isRounded ? ROUNDED : WALL_CLOCK, stepUs, Math.max(...repeats), performance.now() - began, ...spans];
    } finally {
      this.#copy(copies, results);
      for (const copy of copies) copy.destroy();
    }
  }

  /** @param {GPUBuffer[]} sources @param {GPUBuffer[]} targets */
  #copy(sources, targets) {
    if (!targets.length) return;
    const encoder = this.#device.createCommandEncoder();
    targets.forEach((target, index) => encoder.copyBufferToBuffer(sources[index], 0, target, 0, target.size));
    this.#device.queue.submit([encoder.finish()]);
  }

  /** One pass a launch. @param {TimedLaunch[]} launches @param {number[]} repeats @param {GPUQuerySet} [querySet] */
  #submit(launches, repeats, querySet) {
    const encoder = this.#device.createCommandEncoder();
    launches.forEach(({ pipeline, group, grid }, index) => {
      const ticks = querySet && { querySet, beginningOfPassWriteIndex: 2 * index, endOfPassWriteIndex: 2 * index + 1 };
      const pass = encoder.beginComputePass(ticks && { timestampWrites: ticks });
      pass.setPipeline(pipeline);
      pass.setBindGroup(0, group);
      for (let turn = 0; turn < repeats[index]; turn++) pass.dispatchWorkgroups(grid[0], grid[1], grid[2]);
      pass.end();
    });
    this.#device.queue.submit([encoder.finish()]);
    return this.#device.queue.onSubmittedWorkDone();
  }

  /** Untimed. @param {TimedLaunch[]} launches @returns {Promise<Span[]>} */
  async #whole(launches) {
    for (let start = 0; start < launches.length; start += MOST_PASSES) {
      await this.#submit(launches.slice(start, start + MOST_PASSES), Array(MOST_PASSES).fill(1));
    }
    return [];
  }

  /** @param {TimedLaunch[]} launches @param {number[]} repeats @returns {Promise<Span[]>} */
  async #byTimestamps(launches, repeats) {
    const device = this.#device;
    const usage = GPUBufferUsage.QUERY_RESOLVE | GPUBufferUsage.COPY_SRC;
    const { set, resolved } = (this.#queries ??= {
      set: device.createQuerySet({ type: "timestamp", count: 2 * MOST_PASSES }),
      resolved: device.createBuffer({ size: 16 * MOST_PASSES, usage }),
    });
    /** @type {Span[]} */
    const spans = [];
    let origin = 0n;
    for (let start = 0; start < launches.length; start += MOST_PASSES) {
      const batch = launches.slice(start, start + MOST_PASSES);
      await this.#submit(batch, repeats.slice(start), set); // Metal gives zeros for ticks that are resolved early
      const encoder = device.createCommandEncoder();
      encoder.resolveQuerySet(set, 0, 2 * batch.length, resolved, 0);
      device.queue.submit([encoder.finish()]);
      const ticks = new BigUint64Array((await this.#download([[resolved, 0, 16 * batch.length]])).buffer);
      for (let at = 0; at < ticks.length; at += 2) {
        const [begin, end] = [ticks[at], ticks[at + 1]];
        origin ||= begin;
        this.#stepNs = greatestCommonDivisor(greatestCommonDivisor(this.#stepNs, begin), end);
        spans.push(begin && end >= begin ? [Number(begin - origin) / 1e3, Number(end - begin) / 1e3] : [-1, -1]);
      }
    }
    return spans;
  }

  /** Less what a submit takes by itself. @param {TimedLaunch[]} launches @param {number[]} repeats */
  async #byWallClock(launches, repeats) {
    const elapsedUs = async (/** @type {TimedLaunch} */ launch, /** @type {number} */ count) => {
      const began = performance.now(); // before the submit, or a page that loses its turn would miss the work
      await this.#submit([launch], [count]);
      return (performance.now() - began) * 1e3;
    };
    let emptyUs = Infinity;
    for (let turn = 0; turn < 3; turn++) emptyUs = Math.min(emptyUs, await elapsedUs(launches[0], 0));
    /** @type {Span[]} */
    const spans = [];
    for (const [index, launch] of launches.entries()) {
      const us = await elapsedUs(launch, repeats[index]);
      spans.push([0, us > emptyUs ? us - emptyUs : us]); // else the empty submits were disturbed
    }
    return spans;
  }
}

/** @param {bigint} a @param {bigint} b @returns {bigint} */
function greatestCommonDivisor(a, b) {
  return b ? greatestCommonDivisor(b, a % b) : a;
}
