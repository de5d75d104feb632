// Opens the pages of `inspect --html` in Chromium, and uses them.
//
// `node web/report.js [MODEL…]` takes more models, each beside its test_data_set_0, and prints how quickly their pages answer. With SCREENSHOTS set to a
// folder, it leaves a picture of each view there.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";
import { FOLDER, ROOT, launch, tilewright } from "./tools.js";

const browser = await launch();
const page = await browser.newPage({ viewport: { width: 1440, height: 900 } });
/** @type {string[]} */
const mishaps = [];
page.on("pageerror", (error) => mishaps.push(error.message));
page.on("console", (message) => mishaps.push(message.text()));
page.on("request", (request) => request.isNavigationRequest() || mishaps.push(request.url()));
after(() => browser.close());

/** @param {string} model @param {string[]} options */
async function open(model, ...options) {
  const path = join(FOLDER, "report.html");
  tilewright("inspect", model, "--html", path, ...options);
  await page.goto(pathToFileURL(path).href);
}

/** @param {string} model */
function profile(model) {
  const path = join(FOLDER, "profile.json");
  writeFileSync(path, tilewright("profile", model, "--json", "--iterations", "3", "--data", join(dirname(model), "test_data_set_0")));
  return ["--profile", path];
}

/** Clicks, and gives the milliseconds until the result is laid out. @param {string} selector */
const click = (selector) =>
  page.locator(selector).first().evaluate((element) => {
    const start = performance.now();
    element.dispatchEvent(new MouseEvent("click", { bubbles: true }));
    document.body.getBoundingClientRect();
    return performance.now() - start;
  });
/** @param {string} name */
const tab = (name) => click(`[role=tab]:text-is("${name}")`);
/** @param {string} title */
const column = async (title) => {
  const place = (await page.locator("th").allTextContents()).indexOf(title);
  return page.locator(`td:nth-child(${place + 1})`).allTextContents();
};
const details = () => page.locator("#details").innerText();

/** Goes through every view of a page that has times. @param {string} model @param {(line: string) => void} say */
async function tour(model, say) {
  await open(model, ...profile(model));
  const [name, waits] = [basename(dirname(model)), /** @type {number[]} */ ([])];
  const loaded = await page.evaluate(() => performance.getEntriesByType("navigation")[0].duration);
  /** @param {string} view */
  const photograph = (view) => process.env.SCREENSHOTS && page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}-${view}.png`) });
  const launches = Number(await page.locator("#facts div:has-text('Launches') dd").textContent());
  const boxes = await page.locator(".box").evaluateAll((all) => all.map((box) => box.children[1].getBoundingClientRect().toJSON()));
  assert.ok(launches > 0 && boxes.length > launches);
  boxes.forEach((a, at) => assert.ok(boxes.slice(0, at).every((b) => a.right <= b.left || b.right <= a.left || a.bottom <= b.top || b.bottom <= a.top)));
  await photograph("start");

  waits.push(await tab("Kernels"), await click("th button:text-is('µs')"));
  const times = (await column("µs")).map(Number);
  assert.equal(times.length, launches);
  assert.deepEqual(times, times.toSorted((a, b) => b - a));
  assert.ok(times[0] > 0);
  waits.push(await click("tbody tr"));
  const slowest = await page.locator("tr.selected").getAttribute("data-node");
  assert.match(await details(), /The model's nodes[^]+(Not fused with|Why it ends here)[^]+Code of (k\w+)[^]+\2\(/);
  await photograph("kernels");
  for (const view of ["Graph", "Roofline", "Memory"]) {
    waits.push(await tab(view));
    assert.ok(await page.locator("section:visible [data-node]").count());
    assert.doesNotMatch(await page.locator("section:visible").innerHTML(), /NaN|Infinity|undefined/);
    await photograph(view.toLowerCase());
  }
  await tab("Graph");
  const chosen = await page.locator(`.box.selected[data-node="${slowest}"]`).boundingBox();
  assert.ok(chosen && chosen.y > 0 && chosen.y < 900);
  waits.push(await click("#details [data-link]"));
  assert.notEqual(await page.locator(".box.selected").getAttribute("data-node"), slowest);
  assert.deepEqual(mishaps, []);
  say(`${name}: ${launches} launches; loads in ${loaded.toFixed(0)} ms, and answers within ${Math.max(...waits).toFixed(0)} ms`);
}

for (const model of [join(ROOT, "examples/digits/model.onnx"), ...process.argv.slice(2)]) {
  test(`every view of ${model} works`, (context) => tour(model, (line) => context.diagnostic(line)));
}

test("names from the model stay text", async () => {
  await open(join(ROOT, "crates/cli/tests/cases/models/odd_names/model.onnx"));
  await page.fill("#search", "</script><img");
  await page.press("#search", "Enter");
  for (const name of ["</script><img src=x>", "<!--<script>", "&lt;", 'say "hi"']) {
    assert.ok((await details()).includes(name), name);
  }
  assert.ok(await page.locator(".box.unmatched").count());
  for (const view of ["Kernels", "Roofline", "Memory"]) await tab(view);
  assert.equal(await page.locator("img, script").count(), 2);
  assert.deepEqual(mishaps, []);
});

test("stages that overlap on a GPU have frames", async () => {
  await open(join(ROOT, "crates/cli/tests/data/forks.onnx"), "--target", "cuda", "--arch", "sm_90");
  assert.ok(await page.locator(".stage").count());
  await click(".box:has-text('#0')");
  assert.match(await details(), /__global__/);
  await tab("Kernels");
  assert.ok((await column("Stage")).some((stage) => stage.includes(".")));
  assert.deepEqual(mishaps, []);
});

test("an engine with a loop shows what it keeps", async () => {
  const engine = join(FOLDER, "a.engine");
  tilewright("build", join(ROOT, "crates/cli/tests/cases/values/growing_sequence/model.onnx"), "-o", engine, "--target", "webgpu", "--arch", "wgsl");
  await open(engine);
  await click(".box:has-text('loop')");
  assert.match(await details(), /in a loop[^]+Inspect its ONNX file/);
  for (const view of ["Roofline", "Memory"]) {
    await tab(view);
    assert.doesNotMatch(await page.locator("section:visible").innerHTML(), /NaN|Infinity|undefined/);
  }
  assert.deepEqual(mishaps, []);
});
