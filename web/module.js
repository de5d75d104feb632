// Tests the JavaScript that `export` writes: its refusals, its types, the examples of docs/export.md, and the example page.

import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { FOLDER, ROOT, WITH_WEBGPU, launch, serve, tilewright } from "./tools.js";

const DIGITS = join(ROOT, "examples/digits/model.onnx");
const THREE = "..####.......#......##.....##.......##.......##...#..##...####..";

cpSync(join(ROOT, "examples/web"), FOLDER, { recursive: true });
tilewright("export", DIGITS, "-o", join(FOLDER, "model"), "--arch", "wasm32");
tilewright("export", join(ROOT, "crates/cli/tests/data/lookup.onnx"), "-o", join(FOLDER, "lookup"), "--arch", "wasm32");
tilewright("export", join(ROOT, "crates/cli/tests/data/pick.onnx"), "-o", join(FOLDER, "pick"), "--arch", "wasm32");

/** @param {string} folder @returns {Promise<typeof import("../crates/export/src/types.mjs")>} */
const exported = (folder) => import(pathToFileURL(join(FOLDER, folder, "model.mjs")).href);

test("bad calls are refused, and the model goes on", async () => {
  const { load } = await exported("lookup");
  await assert.rejects(load({ device: "webgpu" }), /not exported for WebGPU/);
  await assert.rejects((await exported("model")).load({ device: "webgpu" }), /no WebGPU/);
  const read = async (/** @type {string} */ file) => new Uint8Array(readFileSync(join(FOLDER, "model", file))).slice(0, file.endsWith("weights") ? 9 : undefined);
  await assert.rejects((await exported("model")).load({ read }), /has 9 bytes/);

  const model = await load();
  const [x, rows] = [{ data: Float32Array.of(0, 1, 0, 2), shape: [1, 4] }, { data: BigInt64Array.of(0n), shape: [1] }];
  await assert.rejects(model.run({ x }), /"rows" must be {data: BigInt64Array/);
  await assert.rejects(model.run({ x, rows, y: x }), /no input "y"/);
  await assert.rejects(model.run({ x: { ...x, shape: [2, 4] }, rows }), /has 4 elements/);
  await assert.rejects(model.run({ x: { ...x, shape: [2, 2] }, rows }), /axis 1 is 2/);
  await assert.rejects(model.run({ x, rows: { ...rows, data: BigInt64Array.of(5n) } }), /index 5 is out of range/);
  const ones = { data: new Float32Array(400_000).fill(1), shape: [100_000, 4] };
  const [small, large] = await Promise.all([model.run({ x, rows }), model.run({ x: ones, rows })]);
  assert.deepEqual(small.found, { data: BigInt64Array.of(0n, 0n, 1n, 3n), shape: [2, 2] });
  assert.deepEqual([large.found.shape, large.found.data[399_999]], [[2, 400_000], 99_999n]);
  await model.close();
  await assert.rejects(model.run({ x, rows }), /closed/);
});

test("the manual's examples run, and the types know the model's names", () => {
  const page = readFileSync(join(ROOT, "docs/export.md"), "utf8");
  const [c, script] = ["c", "js"].map((language) => page.split(`\`\`\`${language}\n`)[1].split("```")[0]);
  tilewright("export", DIGITS, "-o", join(FOLDER, "out"), "--name", "digits");
  tilewright("export", DIGITS, "-o", join(FOLDER, "web"), "--name", "digits", "--arch", "wasm32");
  writeFileSync(join(FOLDER, "main.c"), c);
  writeFileSync(join(FOLDER, "main.mjs"), script);
  writeFileSync(join(FOLDER, "wrong.mjs"), script.replace("Float32Array", "Int32Array"));
  const run = (/** @type {string} */ command) => execFileSync("sh", ["-c", command], { cwd: FOLDER, encoding: "utf8" });
  const [fromC, fromNode] = [run("cc -Wall -Werror -I out main.c out/libdigits.a && ./a.out"), run("node main.mjs")].map(Number);
  assert.ok(fromC > 0 && Math.abs(fromC - fromNode) < 1e-5);
  const options = ["--noEmit", "--strict", "--checkJs", "--module", "preserve", "main.mjs", "wrong.mjs"];
  const { stdout } = spawnSync(join(ROOT, "web/node_modules/.bin/tsc"), options, { cwd: FOLDER, encoding: "utf8" });
  assert.match(stdout, /^wrong\.mjs.*Int32Array/);
  assert.doesNotMatch(stdout, /main\.mjs/);
});

for (const [device, flags] of /** @type {const} */ ([["wasm", []], ["webgpu", WITH_WEBGPU]])) {
  test(`the example page reads a digit on ${device}, which also reports a bad index`, async (context) => {
    const [browser, server] = [await launch([...flags]), await serve(FOLDER)];
    context.after(() => browser.close().then(server.close));
    const page = await browser.newPage();
    await page.goto(`${server.url}index.html`);
    await page.getByText(`runs on ${device}`).waitFor();
    const picture = await page.evaluate((drawing) => {
      const canvas = Object.assign(document.createElement("canvas"), { width: 8, height: 8 });
      const levels = [...drawing].flatMap((pixel) => [...Array(3).fill(pixel === "#" ? 255 : 0), 255]);
      canvas.getContext("2d")?.putImageData(new ImageData(Uint8ClampedArray.from(levels), 8), 0, 0);
      return canvas.toDataURL().split(",")[1];
    }, THREE);
    await page.setInputFiles("input", { name: "three.png", mimeType: "image/png", buffer: Buffer.from(picture, "base64") });
    assert.match(await page.locator("li").first().innerText(), /class 3: [5-9]\d/);

    const answers = await page.evaluate(async (url) => {
      /** @type {typeof import("../crates/export/src/types.mjs")} */
      const { load } = await import(url);
      const [model, x] = [await load(), { data: Uint8Array.of(4, 5, 6), shape: [3] }];
      const pick = (/** @type {bigint[]} */ rows) =>
        model.run({ x, rows: { data: BigInt64Array.from(rows), shape: [rows.length] } }).then(({ y }) => y.data.join(""), String);
      return [model.device, ...(await Promise.all([[2n], [-9n], [], Array(70).fill(1n)].map(pick)))];
    }, `${server.url}pick/model.mjs`);
    assert.match(answers.join("|"), new RegExp(`^${device}\\|6\\|RangeError.*index -9 is out of range[^|]*\\|\\|5{70}$`));
  });
}
