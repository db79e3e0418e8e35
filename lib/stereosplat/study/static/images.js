// Prefetching and decoding of stimulus images, and prefetching of models.

import { sendWithRetry } from "./api.js";

const DOWNLOAD_TIMEOUT_MS = 120_000;
const BITMAP_OPTIONS = { colorSpaceConversion: "none", premultiplyAlpha: "none" };

/**
 * @typedef {object} StimulusImage
 * @property {string} file
 * @property {ImageBitmap[]} eyes - One bitmap for both eyes, or left and right. Empty for a model.
 * @property {Blob} [blob] - A model's file, which the display decodes.
 */

/** Downloads the files of a stage's steps sequentially, so that its trials can continue offline. */
export class ImageLoader {
  #blobByFile = new Map();
  #imagesByStep = new Map();

  constructor(steps) {
    let download = Promise.resolve();
    for (const file of new Set(steps.flatMap((step) => step.pictures ?? []))) {
      const finalStatusCodes = file.endsWith(".spz") ? [404, 500] : []; // the display verifies a model's hash
      download = download.then(
        async () => (await sendWithRetry(`files/${file}`, null, null, DOWNLOAD_TIMEOUT_MS, finalStatusCodes)).blob,
      );
      this.#blobByFile.set(file, download);
    }
  }

  /**
   * Decodes the images of `step`, once.
   * @returns {Promise<StimulusImage[]>}
   */
  loadImages(step) {
    if (!this.#imagesByStep.has(step)) {
      this.#imagesByStep.set(step, Promise.all((step.pictures ?? []).map((file) => this.#decodeImage(file, step))));
    }
    return this.#imagesByStep.get(step);
  }

  /** Frees the bitmaps of `step`. */
  async releaseImages(step) {
    for (const image of await this.loadImages(step)) image.eyes.forEach((bitmap) => bitmap.close());
  }

  async #decodeImage(file, { halves: isSideBySide, panel }) {
    const blob = await this.#blobByFile.get(file);
    if (!panel) return { file, eyes: [], blob };
    const { width, height } = panel;
    const offsets = isSideBySide ? [0, width] : [0];
    const bitmaps = offsets.map((x) => createImageBitmap(blob, x, 0, width, height, BITMAP_OPTIONS));
    return { file, eyes: await Promise.all(bitmaps) };
  }
}
