// The frame loop that the headset and the monitor share.

const MAX_FRAME_INTERVAL_MS = 5000; // a longer one means that the device was suspended

/** @typedef {{toggle?: boolean, confirm?: boolean, recentre?: boolean, direction?: string, choice?: number}} Input */

/**
 * @typedef {object} ScreenContent
 * @property {string} [name] - Published as `document.body.dataset.screen`.
 * @property {string} [title]
 * @property {string} [text]
 * @property {import("./images.js").StimulusImage[]} [images]
 * @property {object} [panel] - The images' intrinsics and convergence distance.
 * @property {{labels: string[], selectedIndex: ?number}} [choices] - Of a rating.
 * @property {{toggle?: boolean, confirm?: string | false}} [actions] - `confirm` is a label, or false if disabled.
 */

/** The display was hidden, resized or suspended during a step, which must restart. */
export class InterruptedError extends Error {}

/** The base class of displays. A subclass implements isActive, waitUntilReady, drawScreen, getInfo and close. */
export class Display {
  frameTimeMs = 0;
  frameIntervalMs = 0;
  /** The frame time at which the current grey interval began, or null outside one. */
  greyStartMs = null;
  #subscriber = null;

  /**
   * Calls `onFrame` before each frame is drawn, until it returns a value other than undefined.
   * @param {(input: Input) => any} onFrame
   * @returns {Promise<any>} That value. Rejects with InterruptedError, or with what `onFrame` throws.
   */
  runFrameLoop(onFrame) {
    if (!this.isActive) return Promise.reject(new InterruptedError());
    return new Promise((resolve, reject) => (this.#subscriber = { onFrame, resolve, reject }));
  }

  /** Advances the frame clock and runs the subscriber. A subclass calls this once per frame. */
  processFrame(timeMs, input) {
    this.frameIntervalMs = this.frameTimeMs ? timeMs - this.frameTimeMs : 0;
    this.frameTimeMs = timeMs;
    if (!this.isActive || this.frameIntervalMs > MAX_FRAME_INTERVAL_MS) return this.interrupt();
    try {
      const result = this.#subscriber?.onFrame(input);
      if (result === undefined) return;
      this.#subscriber.resolve(result);
    } catch (error) {
      this.#subscriber.reject(error);
    }
    this.#subscriber = null;
  }

  /** Rejects the running frame loop and clears the screen. */
  interrupt() {
    this.#subscriber?.reject(new InterruptedError());
    this.#subscriber = null;
    this.drawScreen({});
    this.greyStartMs = null;
  }

  /** @param {ScreenContent} content */
  showScreen(content) {
    this.greyStartMs = null;
    this.drawScreen(content);
    document.body.dataset.screen = content.name;
  }

  /** Starts a grey interval, unless one is running. */
  showGrey() {
    if (this.greyStartMs !== null) return;
    this.showScreen({ name: "grey" });
    this.greyStartMs = this.frameTimeMs;
  }

  /** Uploads a step's images or models in advance, so that drawing them drops no frame. */
  async prepareStimuli() {}
}
