// Runs a model that Tilewright exported. Its plan is WebAssembly, with the functions `sizes` and `run` of its C header.

/**
 * @import {Elements, Inputs, Model, Options, Outputs, Port} from "./types.mjs"
 * @typedef {{name: string, inputs: Port[], outputs: Port[], mostAxes: number,
 *   weightBytes: {wasm: number, webgpu: number | null}}} Description
 * @typedef {{memory: WebAssembly.Memory, __heap_base: WebAssembly.Global, use_weights(start: number): void,
 *   sizes(inputs: number, outputs: number, workspaceBytes: number, error: number): number,
 *   run(inputs: number, outputs: number, workspace: number, workspaceBytes: number, error: number): number}} Exports
 * @typedef {{address: number, bytes: number}} Span
 *
 * @typedef {object} Device Where tensors lie, and kernels run.
 * @property {WebAssembly.Imports} imports
 * @property {(exports: Exports, start: number, weights: Uint8Array<ArrayBuffer>) => void} begin The memory from `start` on is free.
 * @property {(lengths: number[]) => number[]} place Gives addresses for one run's memory.
 * @property {(address: number, bytes: Uint8Array) => void} write
 * @property {(spans: Span[]) => Promise<ArrayBuffer[]>} finish Ends the run, and reads its results.
 * @property {() => void} close
 */

const ALIGNMENT = 256;
const PAGE = 1 << 16;
const ERROR_BYTES = 256;
const [INVALID, OUTPUT_TOO_SMALL] = [1, 2];

/** @param {number} bytes */
const aligned = (bytes) => Math.ceil(bytes / ALIGNMENT) * ALIGNMENT;
/** @param {Port} port @returns {{new (buffer: ArrayBuffer): Elements, BYTES_PER_ELEMENT: number}} */
const arrayOf = (port) => Reflect.get(globalThis, port.array);

/** @param {WebAssembly.Memory} memory @param {number} end */
function reach(memory, end) {
  if (end >= 2 ** 32) throw new RangeError(`the run needs ${end} bytes, and WebAssembly has 4 GiB; use smaller inputs`);
  if (end > memory.buffer.byteLength) memory.grow(Math.ceil((end - memory.buffer.byteLength) / PAGE));
}

/** @param {WebAssembly.Memory} memory @param {number} address */
function textAt(memory, address) {
  const bytes = new Uint8Array(memory.buffer, address);
  return new TextDecoder().decode(bytes.subarray(0, bytes.indexOf(0)));
}

/** @returns {Device} */
function processor() {
  /** @type {WebAssembly.Memory} */
  let memory;
  let free = 0;
  /** @type {Device["write"]} */
  const write = (address, bytes) => new Uint8Array(memory.buffer).set(bytes, address);
  return {
    imports: {},
    write,
    begin(exports, start, weights) {
      [memory, free] = [exports.memory, aligned(start + weights.length)];
      reach(memory, free);
      write(start, weights);
      exports.use_weights(start);
    },
    place(lengths) {
      let end = free;
      const addresses = lengths.map((bytes) => (end += aligned(bytes)) - aligned(bytes));
      reach(memory, end);
      return addresses;
    },
    finish: async (spans) => spans.map(({ address, bytes }) => memory.buffer.slice(address, address + bytes)),
    close() {},
  };
}

/** @param {URL} url */
async function readUrl(url) {
  if (url.protocol === "file:" && globalThis.process) {
    const { readFile } = await import(/* webpackIgnore: true */ "node:fs/promises");
    return /** @type {Uint8Array<ArrayBuffer>} */ (await readFile(url));
  }
  const response = await fetch(url);
  if (!response.ok) throw new Error(`cannot fetch ${url} (${response.status}); serve all the exported files from one folder`);
  return new Uint8Array(await response.arrayBuffer());
}

/** @param {Port[]} ports @param {Inputs} inputs */
function checked(ports, inputs) {
  const takes = `the model takes ${ports.map(({ name, type, shape }) => `"${name}" (${type}[${shape.join(", ")}])`).join(", ")}`;
  const stranger = Object.keys(inputs).find((name) => !ports.some((port) => port.name === name));
  if (stranger !== undefined) throw new TypeError(`there is no input "${stranger}"; ${takes}`);
  return ports.map((port) => {
    const { data, shape } = (Object.hasOwn(inputs, port.name) && inputs[port.name]) || {};
    if (!(data instanceof arrayOf(port)) || shape?.length !== port.shape.length) {
      throw new TypeError(`input "${port.name}" must be {data: ${port.array}, shape} with ${port.shape.length} axes; ${takes}`);
    }
    if (!shape.every((size) => Number.isSafeInteger(size) && size >= 0) || shape.reduce((a, b) => a * b, 1) !== data.length) {
      throw new RangeError(`input "${port.name}" has ${data.length} elements, which do not make the shape [${shape.join(", ")}]`);
    }
    return { shape, bytes: new Uint8Array(data.buffer, data.byteOffset, data.byteLength) };
  });
}

/**
 * @param {Description} description @param {string} base The URL of the model's module. @param {Options} options
 * @returns {Promise<Model>}
 */
export async function open(description, base, { device: wanted, read = (file) => readUrl(new URL(file, base)) } = {}) {
  const { name, inputs, outputs, mostAxes, weightBytes } = description;
  if (![undefined, "wasm", "webgpu"].includes(wanted)) throw new TypeError(`there is no device "${wanted}"; give "wasm" or "webgpu"`);
  const adapter = wanted !== "wasm" && weightBytes.webgpu !== null && (await globalThis.navigator?.gpu?.requestAdapter());
  if (wanted === "webgpu" && !adapter) {
    throw new Error(`${weightBytes.webgpu === null ? "the model was not exported for" : "this host has no"} WebGPU; use the device "wasm"`);
  }
  const [kind, stem] = adapter ? /** @type {const} */ (["webgpu", `${name}.webgpu`]) : /** @type {const} */ (["wasm", name]);
  const onGpu = async (/** @type {GPUAdapter} */ adapter) => {
    /** @type {typeof import("./webgpu.mjs")} */
    const { graphics } = await import(new URL(`${stem}.mjs`, base).href);
    return graphics(adapter, JSON.parse(new TextDecoder().decode(await read(`${stem}.json`))), textAt);
  };
  const [code, weights, device] = await Promise.all([read(`${stem}.wasm`), read(`${stem}.weights`), adapter ? onGpu(adapter) : processor()]);
  if (weights.length !== weightBytes[kind]) {
    device.close();
    throw new Error(`${stem}.weights has ${weights.length} bytes instead of ${weightBytes[kind]}; copy the exported files again`);
  }
  const exports = /** @type {Exports} */ ((await WebAssembly.instantiate(code, device.imports)).instance.exports);

  // The header's structs: the inputs, the outputs, the workspace's size and the error.
  const [first, tensorBytes] = [aligned(exports.__heap_base.value), 8 + 8 * mostAxes];
  const tensorAt = (/** @type {number} */ position) => first + position * tensorBytes;
  const [outputsAt, workspaceAt] = [tensorAt(inputs.length), tensorAt(inputs.length + outputs.length)];
  const [errorAt, free] = [workspaceAt + 8, aligned(workspaceAt + 8 + ERROR_BYTES)];
  const view = () => new DataView(exports.memory.buffer);
  reach(exports.memory, free);
  device.begin(exports, free, weights);
  /** What sizes that depend on data have needed so far: for each output, and last for the workspace. */
  const needed = [...outputs, null].map(() => 0);

  /** @param {Inputs} given @returns {Promise<Outputs>} */
  async function run(given) {
    const tensors = checked(inputs, given);
    tensors.forEach(({ shape }, at) => shape.forEach((size, axis) => view().setBigInt64(tensorAt(at) + 8 + 8 * axis, BigInt(size), true)));
    const roomOf = (/** @type {number} */ output) => view().getUint32(outputsAt + output * tensorBytes + 4, true);
    let status = exports.sizes(first, outputsAt, workspaceAt, errorAt);
    const least = [...outputs.map((_, at) => roomOf(at)), view().getUint32(workspaceAt, true)];
    while (status !== INVALID) {
      const rooms = least.map((bytes, at) => Math.max(bytes, needed[at]));
      const lengths = [...tensors.map(({ bytes }) => bytes.length), ...rooms];
      const addresses = device.place(lengths);
      tensors.forEach(({ bytes }, at) => device.write(addresses[at], bytes));
      addresses.slice(0, -1).forEach((address, at) => {
        view().setUint32(tensorAt(at), address, true);
        view().setUint32(tensorAt(at) + 4, lengths[at], true);
      });
      status = exports.run(first, outputsAt, addresses[addresses.length - 1], rooms[outputs.length], errorAt);
      const sizeOf = (/** @type {number} */ at, /** @type {number} */ axis) => Number(view().getBigInt64(outputsAt + at * tensorBytes + 8 + 8 * axis, true));
      const shapes = status ? [] : outputs.map((port, at) => port.shape.map((_, axis) => sizeOf(at, axis)));
      const bytes = shapes.map((shape, at) => shape.reduce((a, b) => a * b, arrayOf(outputs[at]).BYTES_PER_ELEMENT));
      const results = await device.finish(bytes.map((bytes, at) => ({ address: addresses[inputs.length + at], bytes })));
      if (!status) return Object.fromEntries(outputs.map((port, at) => [port.name, { data: new (arrayOf(port))(results[at]), shape: shapes[at] }]));
      if (status === OUTPUT_TOO_SMALL) outputs.forEach((_, at) => roomOf(at) > rooms[at] && (needed[at] = 2 * roomOf(at)));
      else if (status !== INVALID) needed[outputs.length] = 2 * rooms[outputs.length] + PAGE;
    }
    throw new RangeError(textAt(exports.memory, errorAt));
  }

  /** @type {Promise<unknown>} */
  let last = Promise.resolve();
  let isClosed = false;
  return {
    device: kind,
    inputs,
    outputs,
    run(given) {
      const result = isClosed ? Promise.reject(new Error("the model is closed; load it again")) : last.then(() => run(given));
      last = Promise.allSettled([last, result]).then(() => {});
      return result;
    },
    close() {
      isClosed = true;
      return last.then(device.close);
    },
  };
}
