// What the tests share: the command, a folder, and a browser.

import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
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
