// Draws the report from its data. Text reaches the page only as text nodes, never as markup.

/**
 * @typedef {[number, number]} Point
 * @typedef {{center: Point, size: Point}} Frame
 * @typedef {{calls: number, median_us: number, limit_us: number, flops: number, bytes: number}} Time
 * @typedef {{launch: number, symbol: string, stage: string, sources: string[], flops: number, bytes: number,
 *   within: string | null, cause: string | null, declined: [string, string] | null, time: Time | null}} Kernel
 * @typedef {{kind: string, title: string, result: string | null, reads: number[], kernel: Kernel | null}} Item
 * @typedef {{size: Point, boxes: Frame[], stages: [number, Frame][], edges: {from: number, to: number, bends: Point[]}[]}} Drawing
 * @typedef {{first: number, last: number, offset: number, bytes: number}} Lifetime
 * @typedef {{name: string, facts: [string, string][], nodes: Item[], drawing: Drawing, buffers: Lifetime[],
 *   code: Record<string, string>, balance: number, peak_gflops: number | null}} Data
 * @typedef {Kernel & {node: number, title: string}} Row
 * @typedef {Record<string, string | number>} Attributes
 * @typedef {{parts: Element[], reveal?: (node: number) => void}} View
 */

const HUES = ["#3b76d1", "#e08a1e", "#2e9e6b", "#c8477e", "#8a63d2", "#1b9aaa", "#a58a12"];
const OTHER_HUE = "#808a96";
const PLOT = { left: 72, right: 24, top: 16, bottom: 44 };

/** @param {string} selector */
const find = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
/** @type {Data} */
const data = JSON.parse(find("#data").textContent ?? "");
const { nodes, drawing } = data;
/** @type {Row[]} */
const rows = nodes.flatMap(({ kernel, title }, node) => (kernel ? [{ ...kernel, node, title }] : []));
const isTimed = data.peak_gflops !== null;
/** @type {number[][]} */
const readers = nodes.map(() => []);
nodes.forEach(({ reads }, node) => reads.forEach((read) => readers[read].push(node)));

/** @template {Element} E @param {E} element @param {Attributes} attributes @param {(Node | string)[]} children */
function fill(element, attributes, children) {
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, String(value)));
  children.forEach((child) => element.append(child));
  return element;
}
/** @param {string} tag @param {Attributes} attributes @param {(Node | string)[]} children */
const html = (tag, attributes = {}, children = []) => fill(document.createElement(tag), attributes, children);
/** @param {string} tag @param {Attributes} attributes @param {(Node | string)[]} children */
const svg = (tag, attributes = {}, children = []) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
/** @param {string} label @param {() => void} act @param {Attributes} attributes */
function button(label, act, attributes = {}) {
  const made = html("button", attributes, [label]);
  made.addEventListener("click", act);
  return made;
}
/** @param {string} text */
const note = (text) => html("span", { class: "note" }, [text]);

/** @param {number[]} values */
const sum = (values) => values.reduce((a, b) => a + b, 0);
/** @param {number[]} values */
const greatest = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
/** @param {number[]} values */
const least = (values) => -greatest(values.map((value) => -value));
/** @param {number} value */
const digits = (value) => (Number.isFinite(value) ? String(value >= 100 ? Math.round(value) : Number(value.toPrecision(3))) : "");
/** @param {number} value @param {number} base @param {string[]} units */
function scaled(value, base, units) {
  const power = Math.min(Math.floor(Math.log(Math.max(value, 1)) / Math.log(base)), units.length - 1);
  return `${digits(value / base ** power)} ${units[power]}`.trim();
}
/** @param {number} bytes */
const size = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
/** @param {number} count */
const amount = (count) => scaled(count, 1000, ["", "k", "M", "G", "T"]);
/** @param {number} share */
const percent = (share) => (Number.isFinite(share) ? `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%` : "");
/** @param {string} text @param {number} most */
const head = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
/** The end of a node's name says the most. @param {string} text @param {number} most */
const tail = (text, most) => (text.length > most ? `…${text.slice(1 - most)}` : text);

/** Its time, or without a profile the least that its arithmetic and its memory allow. @param {Kernel} kernel */
const weight = (kernel) => (isTimed ? (kernel.time?.median_us ?? 0) : Math.max(kernel.flops, kernel.bytes * data.balance));
const [totalWeight, greatestWeight] = [sum, greatest].map((combine) => combine(rows.map(weight)) || 1);
/** @param {string} title */
const templateOf = (title) => title.split(" ")[0];
/** @type {Map<string, Row[]>} */
const byTemplate = new Map();
rows.forEach((row) => byTemplate.get(templateOf(row.title))?.push(row) ?? byTemplate.set(templateOf(row.title), [row]));
const templates = [...byTemplate]
  .map(([name, own]) => ({ name, count: own.length, share: sum(own.map(weight)) / totalWeight }))
  .sort((a, b) => b.share - a.share);
const hues = new Map(templates.slice(0, HUES.length).map(({ name }, place) => [name, HUES[place]]));
/** @param {string | undefined} template */
const hue = (template) => `--hue: ${hues.get(template ?? "") ?? OTHER_HUE}`;
/** What lets an element stand for a node. @param {number} node */
const standsFor = (node) => ({ "data-node": node, style: hue(nodes[node].kernel ? templateOf(nodes[node].title) : undefined) });
const legend = () =>
  [...hues.keys(), ...(templates.length > hues.size ? ["other"] : [])].map((name) => html("span", { class: "key", style: hue(name) }, [name]));
/** @param {number} node */
const nameOf = (node) => `${nodes[node].kernel ? `#${nodes[node].kernel.launch}` : nodes[node].kind} ${nodes[node].title}`;

/** @param {number} from @param {number} to @param {Point[]} bends */
function route(from, to, bends) {
  const [a, b] = [drawing.boxes[from], drawing.boxes[to]];
  /** An edge meets a box on the side that it comes from. @param {Frame} box @param {Point} towards @param {number} side */
  const meet = ({ center: [x, y], size: [width, height] }, towards, side) => [
    x + Math.max(-0.4 * width, Math.min(0.4 * width, (towards[0] - x) / 2)),
    y + (side * height) / 2,
  ];
  const points = [meet(a, bends[0] ?? b.center, 1), ...bends, meet(b, bends.at(-1) ?? a.center, -1)];
  const curves = points.slice(1, -1).map(([x, y], at) => {
    const [next, part] = [points[at + 2], at + 3 === points.length ? 1 : 0.5];
    return `Q${x} ${y} ${x + part * (next[0] - x)} ${y + part * (next[1] - y)}`;
  });
  return `M${points[0]}${curves.join("") || `L${points[1]}`}`;
}

/** @param {Frame} frame */
const corners = ({ center: [x, y], size: [width, height] }) => ({ x: x - width / 2, y: y - height / 2, width, height });

/** @param {Item} item @param {number} node */
function box({ title, kernel }, node) {
  const { x, y, width, height } = corners(drawing.boxes[node]);
  const parts = [svg("title", {}, [nameOf(node)]), svg("rect", { width, height, rx: kernel ? 4 : 12 })];
  if (kernel) {
    const facts = [`#${kernel.launch}`, kernel.stage && `stage ${kernel.stage}`, kernel.within, kernel.time && `${digits(kernel.time.median_us)} µs`];
    parts.push(
      svg("text", { x: 6, y: 13 }, [head(title, 25)]),
      svg("text", { x: 6, y: 25, class: "note" }, [tail(kernel.sources.at(-1) ?? "", 29)]),
      svg("text", { x: 6, y: 37, class: "note" }, [facts.filter(Boolean).join(" · ")]),
      svg("rect", { class: "heat", y: height - 3, height: 3, width: (width * weight(kernel)) / greatestWeight }),
    );
  } else {
    parts.push(svg("text", { x: width / 2, y: 16, "text-anchor": "middle" }, [tail(title, 19)]));
  }
  return svg("g", { class: "box", transform: `translate(${x} ${y})`, ...standsFor(node) }, parts);
}

/** @param {Point} room @returns {View} */
function graphView(room) {
  const [width, height] = drawing.size;
  const stages = drawing.stages.flatMap(([stage, frame]) => {
    const place = corners(frame);
    return [svg("rect", { class: "stage", rx: 6, ...place }), svg("text", { class: "note", x: place.x + 5, y: place.y + 11 }, [`stage ${stage}`])];
  });
  const edges = svg("path", { class: "edge", d: drawing.edges.map(({ from, to, bends }) => route(from, to, bends)).join("") });
  const near = svg("path", { class: "edge near" });
  const picture = svg("svg", { viewBox: `0 0 ${width} ${height}` }, [...stages, edges, near, ...nodes.map(box)]);
  const scroller = html("div", { class: "scroll" }, [picture]);
  let scale = 1;
  /** @param {Point} point */
  const centerOn = ([x, y]) => scroller.scrollTo(x * scale - scroller.clientWidth / 2, y * scale - scroller.clientHeight / 2);
  /** @param {number} wanted */
  const zoom = (wanted) => {
    const x = Math.min(scroller.scrollLeft + scroller.clientWidth / 2, (width * scale) / 2 + scroller.scrollLeft) / scale;
    const y = (scroller.scrollTop + scroller.clientHeight / 2) / scale;
    scale = Math.max(0.1, Math.min(2, wanted));
    fill(picture, { width: width * scale, height: height * scale }, []);
    centerOn([x, y]);
  };
  zoom(Math.max(0.8, Math.min(1, (room[0] - 20) / width)));
  queueMicrotask(() => selected === null && centerOn([width / 2, 0]));
  const controls = [button("−", () => zoom(scale / 1.4), { "aria-label": "Zoom out" }), button("+", () => zoom(scale * 1.4), { "aria-label": "Zoom in" })];
  /** @param {number} node */
  const reveal = (node) => {
    const pairs = [...nodes[node].reads.map((from) => [from, node]), ...readers[node].map((to) => [node, to])];
    const own = drawing.edges.filter(({ from, to }) => from === node || to === node);
    const routes = pairs.map(([from, to]) => route(from, to, own.find((edge) => edge.from === from && edge.to === to)?.bends ?? []));
    near.setAttribute("d", routes.join(""));
    const [shown, all] = [picture.querySelector(`[data-node="${node}"]`), scroller].map((part) => /** @type {Element} */ (part).getBoundingClientRect());
    if (shown.top < all.top || shown.bottom > all.bottom || shown.left < all.left || shown.right > all.right) {
      const [x, y] = drawing.boxes[node].center;
      centerOn([Math.abs(x - width / 2) * scale < all.width / 2 - shown.width ? width / 2 : x, y]);
    }
  };
  const hint = note(`A bar shows a kernel's ${isTimed ? "time" : "work"}. Long edges appear when an end is selected.`);
  return { parts: [html("div", { class: "bar" }, [...controls, ...legend(), hint]), scroller], reveal };
}

/** @typedef {{title: string, width?: number, value: (row: Row) => number | string, show?: (value: number, row: Row) => string}} Column */
/** @param {(time: Time) => number} of @returns {(row: Row) => number} */
const timed = (of) => (row) => (row.time ? of(row.time) : NaN);
/** @type {Column[]} */
const COSTS = [
  { title: "FLOP", width: 70, value: (row) => row.flops, show: amount },
  { title: "Bytes", width: 80, value: (row) => row.bytes, show: size },
  ...(isTimed
    ? [
        { title: "µs", width: 62, value: timed((time) => time.median_us), show: digits },
        { title: "Share", width: 70, value: timed((time) => time.median_us / totalWeight), show: percent },
        { title: "GFLOP/s", width: 88, value: timed((time) => time.flops / time.median_us / 1e3), show: digits },
        { title: "GB/s", width: 62, value: timed((time) => time.bytes / time.median_us / 1e3), show: digits },
        { title: "Of limit", width: 82, value: timed((time) => time.limit_us / time.median_us), show: percent },
      ]
    : [{ title: "FLOP/byte", width: 100, value: (/** @type {Row} */ row) => row.flops / row.bytes, show: digits }]),
];
/** @param {Column} column @param {Row} row */
const cell = ({ value, show }, row) => (show ? show(Number(value(row)), row) : String(value(row)));

/** @returns {View} */
function tableView() {
  /** @type {Column[]} */
  const columns = [
    { title: "#", width: 52, value: (row) => row.launch, show: String },
    { title: "Stage", width: 70, value: (row) => parseFloat(row.stage), show: (_, row) => row.stage },
    { title: "Kernel", value: (row) => row.title },
    ...COSTS,
    { title: "Nodes", value: (row) => row.sources.join(", ") },
  ];
  /** @param {Column} column */
  const kind = (column) => ({ class: column.show ? "number" : "text" });
  const lines = rows.map((row) => {
    const cells = columns.map((column) => html("td", { ...kind(column), title: cell(column, row) }, [cell(column, row)]));
    return { row, element: html("tr", { "data-node": row.node }, cells) };
  });
  const body = html("tbody", {}, lines.map((line) => line.element));
  /** @param {Column} column @param {HTMLElement} heading */
  const sortBy = (column, heading) => {
    const [before, isCost] = [heading.getAttribute("aria-sort"), COSTS.includes(column)];
    const sign = (before ? before === "ascending" : isCost) ? -1 : 1;
    headings.forEach((other) => other.removeAttribute("aria-sort"));
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    lines.sort((first, second) => {
      const [a, b] = [column.value(first.row), column.value(second.row)];
      return Number(Number.isNaN(a)) - Number(Number.isNaN(b)) || sign * (Number(a > b) - Number(a < b)) || first.row.launch - second.row.launch;
    });
    body.replaceChildren();
    fill(body, {}, lines.map((line) => line.element));
  };
  const headings = columns.map((column) => {
    const heading = html("th", { ...kind(column), style: column.width ? `width: ${column.width}px` : "" });
    return fill(heading, {}, [button(column.title, () => sortBy(column, heading))]);
  });
  headings[0].setAttribute("aria-sort", "ascending");
  const table = html("table", {}, [html("thead", {}, [html("tr", {}, headings)]), body]);
  return {
    parts: [html("div", { class: "scroll" }, [table])],
    reveal: (node) => body.querySelector(`[data-node="${node}"]`)?.scrollIntoView({ block: "nearest" }),
  };
}

/** @typedef {{title: string, ticks: number[], label: (tick: number) => string, share: (value: number) => number}} Axis */
/** @param {string} title @param {number[]} values @param {(tick: number) => string} label @returns {Axis} */
function logAxis(title, values, label) {
  const [low, high] = [Math.floor(Math.log10(least(values) / 1.2)), Math.ceil(Math.log10(greatest(values) * 1.2))];
  const ticks = Array.from({ length: high - low + 1 }, (_, step) => 10 ** (low + step));
  return { title, ticks, label, share: (value) => (Math.log10(value) - low) / (high - low) };
}
/** @param {string} title @param {number} end @param {number} base @param {(tick: number) => string} label @returns {Axis} */
function linearAxis(title, end, base, label) {
  const unit = base ** Math.max(0, Math.floor(Math.log(end / 5) / Math.log(base)));
  const step = unit * ([1, 2, 5].find((factor) => end / (unit * factor) <= 10) ?? 10);
  return { title, ticks: Array.from({ length: Math.floor(end / step) + 1 }, (_, at) => at * step), label, share: (value) => value / end };
}

/**
 * @param {Point} room @param {Axis} across @param {Axis} up
 * @param {(x: (value: number) => number, y: (value: number) => number) => Element[]} marks
 */
function plot([width, height], across, up, marks) {
  const [right, bottom] = [width - PLOT.right, height - PLOT.bottom];
  /** @param {number} value */
  const x = (value) => PLOT.left + across.share(value) * (right - PLOT.left);
  /** @param {number} value */
  const y = (value) => bottom - up.share(value) * (bottom - PLOT.top);
  return svg("svg", { viewBox: `0 0 ${width} ${height}`, style: "flex: 1; min-height: 0; width: 100%" }, [
    ...across.ticks.flatMap((tick) => [
      svg("path", { class: "grid", d: `M${x(tick)} ${PLOT.top}V${bottom}` }),
      svg("text", { x: x(tick), y: bottom + 15, "text-anchor": "middle" }, [across.label(tick)]),
    ]),
    ...up.ticks.flatMap((tick) => [
      svg("path", { class: "grid", d: `M${PLOT.left} ${y(tick)}H${right}` }),
      svg("text", { x: PLOT.left - 6, y: y(tick) + 4, "text-anchor": "end" }, [up.label(tick)]),
    ]),
    svg("text", { x: (PLOT.left + right) / 2, y: height - 10, "text-anchor": "middle" }, [across.title]),
    svg("text", { transform: `translate(14 ${bottom / 2}) rotate(-90)`, "text-anchor": "middle" }, [up.title]),
    ...marks(x, y),
  ]);
}

/** @param {Point} room @returns {View} */
function rooflineView(room) {
  const peak = data.peak_gflops ?? 1;
  /** @param {number} intensity */
  const roof = (intensity) => peak * Math.min(1, intensity / data.balance);
  const all = rows.map((row) => {
    const { flops, bytes } = row.time ?? row;
    return { row, intensity: flops / bytes, rate: isTimed ? flops / (row.time?.median_us ?? NaN) / 1e3 : roof(flops / bytes) };
  });
  const points = all.filter(({ intensity, rate }) => [intensity, rate].every((value) => value > 0 && value < Infinity));
  const across = logAxis("FLOP for each byte", [data.balance, ...points.map((point) => point.intensity)], digits);
  const ends = [across.ticks[0], data.balance, across.ticks[across.ticks.length - 1]];
  const rates = [...ends.map(roof), ...points.map((point) => point.rate)];
  const up = isTimed ? logAxis("GFLOP/s", rates, digits) : logAxis("The share of the peak that memory allows", rates, (tick) => (tick > 1 ? "" : `${digits(100 * tick)}%`));
  const picture = plot(room, across, up, (x, y) => [
    svg("path", { class: "curve", d: `M${ends.map((end) => `${x(end)} ${y(roof(end))}`).join("L")}` }),
    svg("text", { x: x(data.balance), y: y(peak) - 16, "text-anchor": "end" }, [`${digits(data.balance)} FLOP/byte${isTimed ? `, ${digits(peak)} GFLOP/s in f32` : ""}`]),
    ...points
      .sort((a, b) => weight(b.row) - weight(a.row))
      .map(({ row, intensity, rate }) =>
        svg("circle", { cx: x(intensity), cy: y(rate), r: 3 + 7 * Math.sqrt(weight(row) / greatestWeight), ...standsFor(row.node) }, [svg("title", {}, [nameOf(row.node)])]),
      ),
  ]);
  const kind = isTimed ? "The roof was measured. Kernels can pass it with narrower types, or with data in a cache." : "Without a profile, the roof is that of a typical device, and kernels are drawn on it.";
  const left = rows.length - points.length;
  return { parts: [html("div", { class: "bar" }, [...legend(), note(kind + (left ? ` ${left} that count no arithmetic are left out.` : ""))]), picture] };
}

/** @param {Point} room @returns {View} */
function memoryView(room) {
  // Time goes by launches, and a node that is none takes the place of the one before it.
  let count = 0;
  const places = nodes.map(({ kernel }) => Math.max(0, (count += kernel ? 1 : 0) - 1));
  const changes = new Array(rows.length + 1).fill(0);
  for (const { first, last, bytes } of data.buffers) {
    changes[places[first]] += bytes;
    changes[places[last] + 1] -= bytes;
  }
  let used = 0;
  const live = rows.map((_, place) => (used += changes[place]));
  const top = 1.04 * greatest([256, ...live, ...data.buffers.map(({ offset, bytes }) => offset + bytes)]);
  const across = linearAxis("Launch", Math.max(rows.length, 1), 10, (tick) => String(rows[tick]?.launch ?? ""));
  const picture = plot(room, across, linearAxis("", top, 2, size), (x, y) => [
    ...data.buffers.map(({ first, last, offset, bytes }) => {
      const place = { x: x(places[first]), y: y(offset + bytes), width: x(places[last] + 1) - x(places[first]), height: y(0) - y(bytes) };
      return svg("rect", { class: "buffer", ...place, ...standsFor(first) }, [svg("title", {}, [`${size(bytes)} from ${nameOf(first)}`])]);
    }),
    svg("path", { class: "curve", d: `M${x(0)} ${y(0)}${live.map((bytes, place) => `V${y(bytes)}H${x(place + 1)}`).join("")}` }),
  ]);
  const text = `Each box is a buffer, at its place in the arena for as long as it is used. The line is their sum, at most ${size(greatest([0, ...live]))}.`;
  return { parts: [html("div", { class: "bar" }, [...legend(), note(text)]), picture] };
}

/** @param {(string | null | undefined)[][]} pairs */
const terms = (pairs) => pairs.flatMap(([term, value]) => (term && value ? [html("dt", {}, [term]), html("dd", {}, [value])] : []));
/** @param {string} title @param {(Node | string)[]} items */
const list = (title, items) => (items.length ? [html("h3", {}, [title]), html("ul", {}, items.map((item) => html("li", {}, [item])))] : []);
/** @param {number} node */
const link = (node) => html("button", { "data-link": node }, [nameOf(node)]);

function summary() {
  const shares = templates.map(({ name, count, share }) => [name, `${percent(share)} in ${count} ${count === 1 ? "launch" : "launches"}`]);
  const heaviest = rows.toSorted((a, b) => weight(b) - weight(a)).slice(0, 8);
  return [
    html("h2", {}, [isTimed ? "Where the time goes" : "Where the work is"]),
    html("dl", {}, terms(shares)),
    ...list(isTimed ? "Slowest kernels" : "Largest kernels", heaviest.map((row) => link(row.node))),
    html("h3"),
    note("Select a kernel in any view for its nodes, its code and why it ends where it does. Escape returns here."),
  ];
}

/** @param {number} node */
function details(node) {
  const [{ result, reads }, row] = [nodes[node], rows.find((other) => other.node === node)];
  const neighbours = [...list("Reads", reads.map(link)), ...list("Read by", readers[node].map(link))];
  if (!row) return [html("h2", {}, [nameOf(node)]), html("dl", {}, terms([["Type", result]])), ...neighbours];
  const calls = row.time && row.time.calls > 1 ? `, ${row.time.calls} times` : "";
  const facts = [["Result", result], ["Stage", row.stage], ["Runs", row.within && `in a ${row.within}${calls}`], ...COSTS.map((column) => [column.title, cell(column, row)])];
  const code = Object.hasOwn(data.code, row.symbol) ? data.code[row.symbol] : null;
  const absent = row.cause ? `It calls ${row.symbol}.` : "An engine does not keep this. Inspect its ONNX file.";
  return [
    html("h2", {}, [nameOf(node)]),
    html("dl", {}, terms(facts)),
    ...list("The model's nodes", row.sources),
    html("h3", {}, [row.declined ? `Not fused with ${row.declined[0]} in ${row.declined[1]}` : "Why it ends here"]),
    html("p", { id: "cause" }, [row.cause ?? absent]),
    ...neighbours,
    html("h3", {}, [`Code of ${row.symbol}`]),
    code ? html("pre", {}, [code]) : html("p", {}, [absent]),
  ];
}

const MAKERS = { Graph: graphView, Kernels: tableView, Roofline: rooflineView, Memory: memoryView };
/** A view is made when it is first shown. @type {Map<string, View & {section: HTMLElement}>} */
const views = new Map();
/** @type {number | null} */
let selected = null;
/** @type {Set<number> | null} */
let matches = null;
let shown = "Graph";

function refresh() {
  const view = views.get(shown);
  for (const element of view?.section.querySelectorAll("[data-node]") ?? []) {
    const node = Number(element.getAttribute("data-node"));
    element.classList.toggle("selected", node === selected);
    element.classList.toggle("unmatched", matches !== null && !matches.has(node));
  }
  if (selected === null) view?.section.querySelector(".near")?.removeAttribute("d");
  else view?.reveal?.(selected);
}

/** @param {number | null} node */
function select(node) {
  selected = node;
  find("#details").replaceChildren(...(node === null ? summary() : details(node)));
  find("#details").scrollTo(0, 0);
  refresh();
}

/** @param {string} name @param {(room: Point) => View} make */
function show(name, make) {
  const main = find("main");
  shown = name;
  if (!views.has(name)) {
    const view = make([Math.max(main.clientWidth, 480), Math.max(main.clientHeight - 56, 320)]);
    views.set(name, { ...view, section: main.appendChild(html("section", { role: "tabpanel" }, view.parts)) });
  }
  views.forEach(({ section }, own) => (section.hidden = own !== name));
  [...find("#tabs").children].forEach((tab) => tab.setAttribute("aria-selected", String(tab.textContent === name)));
  refresh();
}

const search = /** @type {HTMLInputElement} */ (find("#search"));
const texts = nodes.map(({ kernel }, node) => [nameOf(node), ...(kernel?.sources ?? [])].join("\n").toLowerCase());
search.addEventListener("input", () => {
  const wanted = search.value.toLowerCase();
  matches = wanted ? new Set([...texts.keys()].filter((node) => texts[node].includes(wanted))) : null;
  find("#found").textContent = matches ? `${matches.size} found; Enter goes to the next` : "";
  refresh();
});
search.addEventListener("keydown", ({ key }) => {
  const found = [...(matches ?? [])];
  if (key === "Enter" && found.length) select(found.find((node) => node > (selected ?? -1)) ?? found[0]);
});
document.addEventListener("keydown", ({ key }) => key === "Escape" && select(null));
document.addEventListener("click", ({ target }) => {
  const element = target instanceof Element ? target.closest("[data-node], [data-link]") : null;
  if (element) select(Number(element.getAttribute("data-node") ?? element.getAttribute("data-link")));
});

document.title = find("h1").textContent = data.name;
find("#facts").append(...data.facts.map((fact) => html("div", {}, terms([fact]))));
find("#tabs").append(...Object.entries(MAKERS).map(([name, make]) => button(name, () => show(name, make), { role: "tab" })));
show(shown, graphView);
select(null);
