// Runs exported modules for conformance/exported.py: `node web/exported.js node|chromium|webgpu JOBS`.
// Tensors lie in files as exported.c has them, and a failure is written to the file `error`.

import { readFileSync, readdirSync, writeFileSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { pathToFileURL } from "node:url";
import { WITH_WEBGPU, launch, serve } from "./tools.js";

/**
 * It is also sent to the browser, so it uses nothing from around it, and bytes come and go in base 64.
 * @param {{url: string, device: string, sets: string[][]}} job
 */
async function runAll({ url, device, sets }) {
  /** @type {typeof import("../crates/export/src/types.mjs")} */
  const { load } = await import(url);
  const [model, results] = [await load(), /** @type {string[][]} */ ([])];
  if (model.device !== device) throw new Error(`it chose ${model.device}`);
  for (const set of sets) {
    const inputs = model.inputs.map(({ name, array, shape: { length } }, at) => {
      const { buffer } = Uint8Array.from(atob(set[at]), (letter) => letter.charCodeAt(0));
      return [name, { data: new (Reflect.get(globalThis, array))(buffer, 8 * length), shape: Array.from(new BigInt64Array(buffer, 0, length), Number) }];
    });
    const outputs = await model.run(Object.fromEntries(inputs));
    const text = (/** @type {ArrayBufferLike} */ buffer) => Array.from(new Uint8Array(buffer), (byte) => String.fromCharCode(byte)).join("");
    results.push(model.outputs.map(({ name }) => btoa(text(BigInt64Array.from(outputs[name].shape, BigInt).buffer) + text(outputs[name].data.buffer))));
  }
  await model.close();
  return results;
}

const [way, list] = process.argv.slice(2);
/** @type {{module: string, data: string[]}[]} */
const jobs = JSON.parse(readFileSync(list, "utf8"));
const [browser, server] = way === "node" ? [] : [await launch(way === "webgpu" ? WITH_WEBGPU : []), await serve(dirname(list))];
const page = await browser?.newPage();
if (page && server) await page.goto(server.url);
for (const { module, data } of jobs) {
  const path = join(module, "model.mjs");
  const sets = data.map((folder) => readdirSync(folder).map((_, at) => readFileSync(join(folder, `input_${at}`), "base64")));
  const url = server ? server.url + relative(dirname(list), path) : pathToFileURL(path).href;
  const job = { url, device: way === "webgpu" ? "webgpu" : "wasm", sets };
  await (page ? page.evaluate(runAll, job) : runAll(job)).then(
    (results) => results.forEach((outputs, set) => outputs.forEach((output, at) => writeFileSync(join(data[set], `output_${at}`), output, "base64"))),
    (error) => writeFileSync(join(data[0], "error"), String(error)),
  );
}
await browser?.close();
server?.close();
