// WebGPU as the device of an exported model. The plan knows only addresses, so each buffer is given a range of them.
//
// A kernel's binding 0 is a uniform of its blocks, its tag, two zeros and its dimensions. Its buffers and the status follow.

/**
 * @import {Device} from "./runtime.mjs"
 * @typedef {{entry: string, code: string, buffers: number}} Shader
 * @typedef {{buffer: GPUBuffer, address: number}} Region
 */

const ALIGNMENT = 256;
const STATUS_BYTES = 16;
const SPAN_BYTES = 16;
const MOST_GROUPS = 1 << 13;
const [MAP_READ, COPY_SRC, COPY_DST, UNIFORM, STORAGE] = [1, 4, 8, 64, 128];
const COMPUTE_STAGE = 4;
const REMEDY = 'use smaller inputs, or the device "wasm"';

/** @param {number} bytes @param {number} unit */
const roundUp = (bytes, unit) => Math.ceil(bytes / unit) * unit;

/** @param {GPUDevice} device @param {Shader} shader */
async function compile(device, { entry, code, buffers }) {
  const entries = Array.from({ length: buffers + 1 }, (_, binding) => {
    return { binding, visibility: COMPUTE_STAGE, buffer: { type: /** @type {GPUBufferBindingType} */ (binding ? "storage" : "uniform") } };
  });
  const [layout, module] = [device.createBindGroupLayout({ entries }), device.createShaderModule({ code })];
  const descriptor = { layout: device.createPipelineLayout({ bindGroupLayouts: [layout] }), compute: { module, entryPoint: entry } };
  const pipeline = await device.createComputePipelineAsync(descriptor).catch(async (error) => {
    const cause = (await module.getCompilationInfo()).messages[0]?.message ?? error.message;
    throw new Error(`WebGPU cannot compile kernel ${entry}: ${cause}; use the device "wasm"`);
  });
  return { layout, pipeline };
}

/**
 * @param {GPUAdapter} adapter @param {Shader[]} shaders @param {(memory: WebAssembly.Memory, address: number) => string} textAt
 * @returns {Promise<Device>}
 */
export async function graphics(adapter, shaders, textAt) {
  const { maxBufferSize, maxStorageBufferBindingSize, maxStorageBuffersPerShaderStage } = adapter.limits;
  const device = await adapter.requestDevice({ requiredLimits: { maxBufferSize, maxStorageBufferBindingSize, maxStorageBuffersPerShaderStage } });
  const kernels = await Promise.all(shaders.map((shader) => compile(device, shader))).catch((error) => {
    device.destroy();
    throw error;
  });
  /** @param {number} bytes @param {number} usage */
  function allocate(bytes, usage = STORAGE | COPY_SRC | COPY_DST) {
    if (bytes > maxBufferSize) throw new RangeError(`a buffer of ${bytes} bytes is past this device's ${maxBufferSize}; ${REMEDY}`);
    return device.createBuffer({ size: roundUp(Math.max(bytes, 1), ALIGNMENT), usage });
  }
  /** The status, and after it a stand-in for each argument that may be empty. */
  const status = allocate((1 + maxStorageBuffersPerShaderStage) * ALIGNMENT);
  /** The weights, and then those of a run. @type {Region[]} */
  const regions = [];
  /** @type {Map<string, GPUBindGroup>} */
  const groups = new Map();
  /** @type {WebAssembly.Memory} */
  let memory;
  /** @type {GPUCommandEncoder} */
  let encoder;
  /** @type {GPUComputePassEncoder | undefined} */
  let pass;
  /** @type {GPUBuffer | undefined} */
  let download;

  /** @param {number} address */
  function locate(address) {
    const { buffer, address: start } = /** @type {Region} */ (regions.findLast((region) => region.address <= address));
    return { buffer, offset: address - start };
  }

  /** @param {{buffer: GPUBuffer, offset: number}} from @param {{buffer: GPUBuffer, offset: number}} to @param {number} bytes */
  function transfer(from, to, bytes) {
    pass = pass?.end() ?? undefined;
    if (from.buffer === to.buffer) {
      const stopover = { buffer: allocate(bytes), offset: 0 };
      transfer(from, stopover, bytes);
      from = stopover;
    }
    encoder.copyBufferToBuffer(from.buffer, from.offset, to.buffer, to.offset, roundUp(bytes, 4));
  }

  /** @type {Device["write"]} */
  function write(address, bytes) {
    const [{ buffer, offset }, whole, last] = [locate(address), bytes.length - (bytes.length % 4), new Uint8Array(4)];
    device.queue.writeBuffer(buffer, offset, bytes.subarray(0, whole));
    last.set(bytes.subarray(whole));
    if (whole < bytes.length) device.queue.writeBuffer(buffer, offset + whole, last);
  }

  /**
   * The tag is the address of the checks' messages.
   * @param {number} kernel @param {number} spans @param {number} count @param {number} dims @param {number} dimCount
   * @param {number} blocks @param {number} checks
   */
  function launch(kernel, spans, count, dims, dimCount, blocks, checks) {
    const [view, { layout, pipeline }] = [new DataView(memory.buffer), kernels[kernel]];
    const words = [blocks, checks, 0, 0, ...new Uint32Array(memory.buffer, dims, 2 * dimCount)];
    const parts = Array.from({ length: count }, (_, at) => {
      return [view.getUint32(spans + at * SPAN_BYTES, true), Number(view.getBigInt64(spans + at * SPAN_BYTES + 8, true))];
    });
    const key = `${kernel} ${words} ${parts}`;
    if (!groups.has(key)) {
      const uniform = allocate(4 * words.length, UNIFORM | COPY_DST);
      device.queue.writeBuffer(uniform, 0, new Uint32Array(words));
      const spare = (/** @type {number} */ place) => ({ buffer: status, offset: place * ALIGNMENT, size: STATUS_BYTES });
      const storage = parts.map(([address, bytes], at) => (bytes ? { ...locate(address), size: roundUp(bytes, 16) } : spare(1 + at)));
      const entries = [{ buffer: uniform }, ...storage, ...(checks ? [spare(0)] : [])].map((resource, binding) => ({ binding, resource }));
      groups.set(key, device.createBindGroup({ layout, entries }));
    }
    const rows = Math.ceil(blocks / device.limits.maxComputeWorkgroupsPerDimension);
    pass ??= encoder.beginComputePass();
    pass.setPipeline(pipeline);
    pass.setBindGroup(0, groups.get(key) ?? null);
    pass.dispatchWorkgroups(Math.ceil(blocks / rows), rows);
  }

  /** @param {number} to @param {number} from @param {number} bytes */
  const copy = (to, from, bytes) => transfer(locate(from >>> 0), locate(to >>> 0), bytes >>> 0);
  /** Errors come late and never as exceptions, so each run collects its own. */
  const watch = () => /** @type {const} */ (["validation", "out-of-memory"]).forEach((filter) => device.pushErrorScope(filter));

  return {
    imports: { device: { launch, copy } },
    write,
    begin(exports, _, weights) {
      watch();
      memory = exports.memory;
      regions.push({ buffer: allocate(weights.length), address: ALIGNMENT });
      write(ALIGNMENT, weights);
      exports.use_weights(ALIGNMENT);
    },
    place(lengths) {
      if (groups.size > MOST_GROUPS || lengths.some((bytes, at) => bytes > (regions[1 + at]?.buffer.size ?? -1))) {
        const sizes = lengths.map((bytes, at) => Math.max(bytes, regions[1 + at]?.buffer.size ?? 0));
        regions.splice(1).forEach(({ buffer }) => buffer.destroy());
        groups.clear();
        for (const bytes of sizes) {
          const { buffer, address } = regions[regions.length - 1];
          if (address + buffer.size + bytes >= 2 ** 32) throw new RangeError(`the run needs more than 4 GiB; ${REMEDY}`);
          regions.push({ buffer: allocate(bytes), address: address + buffer.size });
        }
      }
      [encoder, pass] = [device.createCommandEncoder(), undefined];
      encoder.clearBuffer(status, 0, STATUS_BYTES);
      return regions.slice(1).map(({ address }) => address);
    },
    async finish(spans) {
      let end = STATUS_BYTES;
      const offsets = spans.map(({ bytes }) => (end += roundUp(bytes, 8)) - roundUp(bytes, 8));
      if (!download || download.size < end) {
        download?.destroy();
        download = allocate(end, MAP_READ | COPY_DST);
      }
      const buffer = download;
      transfer({ buffer: status, offset: 0 }, { buffer, offset: 0 }, STATUS_BYTES);
      spans.forEach(({ address, bytes }, at) => transfer(locate(address), { buffer, offset: offsets[at] }, bytes));
      device.queue.submit([encoder.finish()]);
      const errors = Promise.all([device.popErrorScope(), device.popErrorScope()]);
      watch();
      const error = (await errors).find(Boolean);
      if (error) throw new Error(`WebGPU cannot run the model: ${error.message}; ${REMEDY}`);
      await buffer.mapAsync(MAP_READ, 0, end);
      const mapped = buffer.getMappedRange(0, end);
      const [[check, checks], [value]] = [new Uint32Array(mapped, 0, 2), new BigInt64Array(mapped, 8, 1)];
      const results = spans.map(({ bytes }, at) => mapped.slice(offsets[at], offsets[at] + bytes));
      buffer.unmap();
      if (!check) return results;
      const message = textAt(memory, new DataView(memory.buffer).getUint32(checks + 4 * (check - 1), true));
      throw new RangeError(message.replace(/\{\}(?!.*\{\})/s, String(value)));
    },
    close: () => device.destroy(),
  };
}
