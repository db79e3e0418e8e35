// The monitor display: one image pixel per device pixel, with keyboard and mouse input.

import { Display } from "./display.js";
import { getElement, showMessage } from "./page.js";
import { enterFullScreen, getWindowPx } from "./screen.js";

const INPUT_BY_KEY = {
  " ": { toggle: true },
  Enter: { confirm: true },
  ArrowLeft: { direction: "left" },
  ArrowRight: { direction: "right" },
  ArrowUp: { direction: "up" },
  ArrowDown: { direction: "down" },
};

const toCssLength = (devicePx) => `${devicePx / devicePixelRatio}px`;

/** Presents steps on a 2D canvas that fills the window. */
export class MonitorDisplay extends Display {
  #canvas = getElement("#monitor canvas");
  #screenCheck;
  #hasStarted = false;
  #pendingInput = {};
  #imageRects = []; // in device pixels

  /** @param {import("./screen.js").ScreenCheck} screenCheck */
  constructor(screenCheck) {
    super();
    this.#screenCheck = screenCheck;
    addEventListener("keydown", (event) => {
      if (!this.isActive || !INPUT_BY_KEY[event.key]) return;
      event.preventDefault();
      if (!event.repeat) Object.assign(this.#pendingInput, INPUT_BY_KEY[event.key]);
    });
    for (const button of document.querySelectorAll("#overlay button")) {
      button.onmousedown = (event) => event.preventDefault(); // Space would activate a focused button
      button.onclick = () => (this.#pendingInput[button.value] = true);
    }
    this.#canvas.onclick = (event) => {
      const index = this.#findImageAt(event.clientX * devicePixelRatio, event.clientY * devicePixelRatio);
      if (index >= 0) Object.assign(this.#pendingInput, { toggle: true, direction: ["left", "right"][index] });
    };
    addEventListener("resize", () => this.interrupt());
    document.addEventListener("visibilitychange", () => this.interrupt());
    const onAnimationFrame = (timeMs) => {
      requestAnimationFrame(onAnimationFrame);
      this.processFrame(timeMs, this.#pendingInput);
      this.#pendingInput = {};
    };
    requestAnimationFrame(onAnimationFrame);
  }

  get isActive() {
    return !getElement("#monitor").hidden && !document.hidden && this.#screenCheck.isPassing;
  }

  /** Resolves once the participant has pressed Start and the window is large enough. */
  async waitUntilReady() {
    if (!this.#hasStarted) {
      await showMessage({ title: "On the monitor", text: "Sit where the researcher has placed you." }, "Start");
      await enterFullScreen();
      this.#hasStarted = true;
    }
    await this.#screenCheck.waitUntilPassing();
    getElement("#page").hidden = true;
    getElement("#monitor").hidden = false;
  }

  async close() {
    this.#hasStarted = false;
    if (document.fullscreenElement) await document.exitFullscreen();
  }

  /** Returns the `display` field of a trial's answer. */
  getInfo() {
    const [display_width, display_height] = getWindowPx();
    return { device: navigator.userAgent.slice(0, 400), display_width, display_height, pixel_ratio: devicePixelRatio };
  }

  /** @param {import("./display.js").ScreenContent} content */
  drawScreen({ title = "", text = "", images = [], panel = {}, choices, actions = {} }) {
    const canvas = this.#canvas;
    const [windowWidth, windowHeight] = getWindowPx();
    if (canvas.width !== windowWidth || canvas.height !== windowHeight) {
      Object.assign(canvas, { width: windowWidth, height: windowHeight });
    }
    Object.assign(canvas.style, { width: toCssLength(windowWidth), height: toCssLength(windowHeight) });
    const context = canvas.getContext("2d");
    context.clearRect(0, 0, windowWidth, windowHeight);

    const { width, height } = panel;
    const { gapPx, captionPx, captionFontPx } = this.#screenCheck;
    const pitch = width + gapPx;
    const left = Math.floor((windowWidth - images.length * pitch + gapPx) / 2);
    const top = Math.floor((windowHeight - height - captionPx) / 2);
    this.#imageRects = images.map((_, index) => new DOMRect(left + index * pitch, top, width, height));
    images.forEach(({ eyes }, index) => context.drawImage(eyes[0], this.#imageRects[index].x, top));

    const overlay = getElement("#overlay");
    overlay.className = images.length ? "caption" : "";
    overlay.style.top = images.length ? toCssLength(top + height) : "";
    overlay.style.fontSize = images.length ? toCssLength(captionFontPx) : "";
    getElement("#overlay h1").textContent = title;
    getElement("#overlay p").textContent = text;
    this.#drawChoices(choices ?? { labels: [] });
    getElement("#overlay [value=toggle]").hidden = !actions.toggle;
    Object.assign(getElement("#overlay [value=confirm]"), {
      textContent: actions.confirm ? `${actions.confirm} (Enter)` : choices ? "Click one, or press ↑ or ↓" : "Look at both first",
      hidden: !("confirm" in actions),
      disabled: !actions.confirm,
    });
  }

  #drawChoices({ labels, selectedIndex }) {
    const buttons = labels.map((label, index) => {
      const button = Object.assign(document.createElement("button"), { textContent: label, tabIndex: -1 });
      button.ariaPressed = index === selectedIndex;
      button.onmousedown = (event) => event.preventDefault();
      button.onclick = () => (this.#pendingInput.choice = index);
      return button;
    });
    getElement("#choices").replaceChildren(...buttons);
  }

  #findImageAt(x, y) {
    return this.#imageRects.findIndex((rect) => x >= rect.left && x < rect.right && y >= rect.top && y < rect.bottom);
  }
}
