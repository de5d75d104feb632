// Times exported models in Node beside onnxruntime-web, on one thread: `node web/speed.js MODEL…`.
// Every dynamic dimension is 1 on a first axis and 128 elsewhere. Bursts alternate as in docs/benchmarking.md.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { pathToFileURL } from "node:url";
import { FOLDER, tilewright } from "./tools.js";

const ROUNDS = Number(process.env.ROUNDS ?? 20);
// It is large, so only this script needs it: `npm install --prefix web --no-save onnxruntime-web`.
const peerName = "onnxruntime-web";
const ort = await import(peerName);
ort.env.wasm.numThreads = 1;

/** @param {number[]} values */
const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

/** The milliseconds of a run, after a pause and one that is discarded. @param {() => Promise<unknown>} run */
async function burst(run) {
  await setTimeout(60);
  await run();
  const start = performance.now();
  for (let runs = 1; ; runs++) {
    await run();
    if (performance.now() - start > 120) return (performance.now() - start) / runs;
  }
}

console.log("| Model | ms | onnxruntime-web's ms | × onnxruntime-web |\n| --- | ---: | ---: | ---: |");
for (const [number, path] of process.argv.slice(2).entries()) {
  const folder = join(FOLDER, String(number));
  tilewright("export", path, "-o", folder, "--arch", "wasm32", "--no-webgpu");
  /** @type {typeof import("../crates/export/src/types.mjs")} */
  const { load } = await import(pathToFileURL(join(folder, "model.mjs")).href);
  const [model, session] = [await load(), await ort.InferenceSession.create(readFileSync(path))];
  const inputs = Object.fromEntries(
    model.inputs.map(({ name, type, shape: declared }) => {
      const shape = declared.map((size, axis) => (typeof size === "number" ? size : axis ? 128 : 1));
      const length = shape.reduce((a, b) => a * b, 1);
      return [name, { shape, data: type === "i64" ? new BigInt64Array(length).fill(1n) : Float32Array.from({ length }, (_, at) => Math.sin(at)) }];
    }),
  );
  const feeds = Object.fromEntries(Object.entries(inputs).map(([name, { data, shape }]) => [name, new ort.Tensor(data, shape)]));
  const [own, peer] = [() => model.run(inputs), () => session.run(feeds)];
  const { name } = model.outputs[0];
  const [got, wanted] = [(await own())[name].data, (await peer())[name].data];
  assert.ok(got.length === wanted.length && got.every((x, at) => Math.abs(Number(x) - wanted[at]) < 1e-3));
  // V8 optimises WebAssembly only once it has run for a while.
  for (let round = 0; round < 2; round++) for (const run of [own, peer]) await burst(run);
  const times = [];
  for (let round = 0; round < ROUNDS; round++) times.push([await burst(own), await burst(peer)]);
  const [ms, peerMs, ratio] = [times.map(([a]) => a), times.map(([, b]) => b), times.map(([a, b]) => b / a)].map(median);
  console.log(`| \`${basename(dirname(path))}\` | ${ms.toFixed(1)} | ${peerMs.toFixed(1)} | ${ratio.toFixed(2)} |`);
}
