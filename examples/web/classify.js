// Classifies an image with the model in ./model, which takes [1, channels, height, width] and gives a score for each class.
// One channel is grey from 0 to 1, and three are normalised as for ImageNet. model/labels.txt may name the classes.

const [MEANS, DEVIATIONS] = [[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]];
const [status, list] = ["#status", "ol"].map((selector) => /** @type {HTMLElement} */ (document.querySelector(selector)));
const picker = /** @type {HTMLInputElement} */ (document.querySelector("input"));
const canvas = /** @type {HTMLCanvasElement} */ (document.querySelector("canvas"));
const complain = (/** @type {unknown} */ error) => (status.textContent = String(error));

/** The middle square of the image. @param {File} file @param {number[]} shape */
async function pixels(file, [, channels, height, width]) {
  const image = await createImageBitmap(file);
  const side = Math.min(image.width, image.height);
  const context = /** @type {CanvasRenderingContext2D} */ (Object.assign(canvas, { width, height, hidden: false }).getContext("2d"));
  context.imageSmoothingQuality = "high";
  context.drawImage(image, (image.width - side) / 2, (image.height - side) / 2, side, side, 0, 0, width, height);
  const [{ data }, area] = [context.getImageData(0, 0, width, height), width * height];
  return Float32Array.from({ length: channels * area }, (_, at) => {
    const channel = Math.floor(at / area);
    const level = data[4 * (at % area) + channel] / 255;
    return channels === 1 ? level : (level - MEANS[channel]) / DEVIATIONS[channel];
  });
}

/** @param {number[]} scores Probabilities, or logits. */
function probabilities(scores) {
  const weights = scores.every((score) => score >= 0) ? scores : scores.map((score) => Math.exp(score - Math.max(...scores)));
  const total = weights.reduce((a, b) => a + b);
  return weights.map((weight) => weight / total);
}

async function main() {
  /** @type {typeof import("../../crates/export/src/types.mjs")} */
  const { load } = await import(new URL("model/model.mjs", import.meta.url).href);
  const [model, named] = await Promise.all([load(), fetch("model/labels.txt")]);
  const labels = named.ok ? (await named.text()).split("\n") : [];
  const [[input], [output]] = [model.inputs, model.outputs];
  const shape = input.shape.map((size, axis) => (typeof size === "number" ? size : axis ? 224 : 1));

  /** @param {File} file */
  async function classify(file) {
    const [data, start] = [await pixels(file, shape), performance.now()];
    const scores = (await model.run({ [input.name]: { data, shape } }))[output.name].data;
    status.textContent = `It took ${(performance.now() - start).toFixed(1)} ms on ${model.device}.`;
    list.replaceChildren();
    for (const [number, value] of [...probabilities([...scores].map(Number)).entries()].sort((a, b) => b[1] - a[1]).slice(0, 5)) {
      const meter = Object.assign(document.createElement("meter"), { value });
      list.appendChild(document.createElement("li")).append(meter, `${labels[number] ?? `class ${number}`}: ${(100 * value).toFixed(1)}%`);
    }
  }

  picker.addEventListener("change", () => picker.files?.[0] && classify(picker.files[0]).catch(complain));
  [picker.disabled, status.textContent] = [false, `The model runs on ${model.device}. Choose an image.`];
}

main().catch(complain);
