// What the tests share: the command, a folder, a browser and a server.

import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { extname, join, normalize } from "node:path";
import { fileURLToPath } from "node:url";
import { chromium } from "playwright-core";

export const ROOT = fileURLToPath(new URL("..", import.meta.url));
export const FOLDER = mkdtempSync(join(tmpdir(), "tilewright-web-"));
process.on("exit", () => rmSync(FOLDER, { recursive: true }));

/** @param {string[]} words */
export const tilewright = (...words) =>
  execFileSync(process.env.TILEWRIGHT ?? join(ROOT, "target/debug/tilewright"), words, { maxBuffer: 1 << 30 });

/** @param {string[]} args */
export const launch = (args = []) => chromium.launch({ executablePath: process.env.CHROMIUM ?? "/usr/bin/chromium", args });

/** SwiftShader is Chromium's WebGPU where there is no GPU. */
export const WITH_WEBGPU = ["--enable-unsafe-webgpu"];

/** Serves a folder on loopback, until `close` is called. @param {string} folder */
export async function serve(folder) {
  /** @type {Record<string, string>} */
  const types = { ".html": "text/html", ".js": "text/javascript", ".mjs": "text/javascript" };
  const server = createServer((request, response) => {
    const path = decodeURIComponent(new URL(request.url ?? "/", "http://localhost").pathname);
    if (path === "/") return void response.writeHead(200, { "Content-Type": "text/html" }).end("<!doctype html>");
    readFile(join(folder, normalize(path))).then(
      (bytes) => response.writeHead(200, { "Content-Type": types[extname(path)] ?? "application/octet-stream" }).end(bytes),
      () => response.writeHead(404).end(),
    );
  });
  await new Promise((listening) => server.listen(0, "127.0.0.1", () => listening(null)));
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  return { url: `http://127.0.0.1:${port}/`, close: () => void server.close() };
}
