// The WebXR display: a world-locked panel at the convergence distance, which subtends the camera's field of view.

import * as THREE from "three";
import { sleep } from "./api.js";
import { ControllerReader } from "./controllers.js";
import { Display } from "./display.js";
import { showMessage } from "./page.js";
import { createTexture, GREY_LEVEL, Panel, TextPanel } from "./panels.js";
import { attachXrSession, createXrRenderer, getYaw } from "./xr.js";

const NOTICE_DISTANCE_M = 1.3;
const NOTICE_TOP_TANGENT = 0.22;
const CAPTION_GAP_TANGENT = 0.005;

/** Presents steps in an immersive WebXR session, and reads the controllers. */
export class HeadsetDisplay extends Display {
  /** The frame of everything that is shown: level, with its origin at the head when that was last centred. */
  anchor = new THREE.Group();
  #session = null;
  #controllers = new ControllerReader();
  #eyePanels = [new Panel(1), new Panel(2)];
  #noticePanel = new TextPanel(800, 30);
  #captionPanel = new TextPanel(200, 0);
  #textureByBitmap = new Map();
  #isCentred = false;
  #ipdMm = null;

  constructor(nearPlaneM = 0.05) {
    super();
    this.renderer = createXrRenderer();
    this.renderer.domElement.addEventListener("webglcontextlost", () => this.close());

    const scene = new THREE.Scene().add(this.anchor.add(...this.#panels));
    const camera = new THREE.PerspectiveCamera(90, 1, nearPlaneM, 2000);
    this.#clearScreen();
    this.renderer.setAnimationLoop((timeMs, frame) => {
      const pose = this.#session && frame?.getViewerPose(this.renderer.xr.getReferenceSpace());
      if (!pose) return;
      const input = this.#controllers.readInput(this.#session);
      this.updateAnchor(pose.transform, input.recentre);
      this.#ipdMm = measureIpdMm(pose.views);
      this.processFrame(timeMs, input);
      this.renderer.render(scene, camera);
    });
  }

  get #panels() {
    return [...this.#eyePanels, this.#noticePanel, this.#captionPanel];
  }

  get isActive() {
    return this.#session?.visibilityState === "visible";
  }

  /** Resolves once an XR session is visible, prompting the participant to start one if necessary. */
  async waitUntilReady() {
    let errorText = "";
    while (!this.isActive) {
      if (this.#session) await sleep(100);
      else errorText = await this.#startSession(errorText).then(() => "", (error) => `\n\nThat failed: ${error.message}`);
    }
  }

  async #startSession(errorText) {
    const text = `Sit down, face forward and hold the controllers.${errorText}`;
    await showMessage({ title: "In the headset", text }, "Enter VR");
    const session = await navigator.xr.requestSession("immersive-vr");
    session.addEventListener("visibilitychange", () => this.interrupt());
    session.addEventListener("end", () => {
      this.#session = null;
      this.interrupt();
    });
    await attachXrSession(this.renderer, session, this.configureSession(session));
    this.renderer.xr.getReferenceSpace().addEventListener("reset", () => (this.#isCentred = false));
    this.#session = session;
    this.#isCentred = false;
    this.frameTimeMs = 0;
  }

  /** Returns the framebuffer scale for a new session. */
  configureSession(session) {
    return XRWebGLLayer.getNativeFramebufferScaleFactor(session);
  }

  async close() {
    await this.#session?.end();
  }

  /** The anchor follows the head's position only in grey intervals, so each stimulus starts at its true distance. */
  updateAnchor({ position, orientation }, isRecentreRequested) {
    const shouldRecentre = isRecentreRequested || !this.#isCentred;
    if (shouldRecentre || this.greyStartMs !== null) this.anchor.position.copy(position);
    if (shouldRecentre) this.anchor.rotation.y = getYaw(orientation);
    this.#isCentred = true;
  }

  /** Returns the `display` field of a trial's answer. */
  getInfo() {
    const { framebufferWidth: display_width, framebufferHeight: display_height } = this.#session.renderState.baseLayer;
    return { device: navigator.userAgent.slice(0, 400), display_width, display_height, ipd_mm: this.#ipdMm };
  }

  async prepareStimuli(images) {
    this.#textureByBitmap.forEach((texture) => texture.dispose());
    this.#textureByBitmap = new Map(images.flatMap(({ eyes }) => eyes.map((bitmap) => [bitmap, createTexture(bitmap)])));
    this.#textureByBitmap.forEach((texture) => this.renderer.initTexture(texture));
  }

  /** @param {import("./display.js").ScreenContent} content */
  drawScreen(content) {
    const { title, text, images = [], panel, choices } = content;
    this.#clearScreen();
    if (!images.length) {
      if (title) this.#noticePanel.showText(title, text, formatHint(content), NOTICE_TOP_TANGENT, NOTICE_DISTANCE_M, choices);
      return;
    }
    const { width, height, fx, fy, cx, cy, distance_m } = panel;
    const [{ eyes }] = images;
    this.#eyePanels.forEach((eyePanel, eyeIndex) => {
      const texture = this.#textureByBitmap.get(eyes[eyeIndex] ?? eyes[0]);
      eyePanel.showTexture(texture, -cx / fx, cy / fy, width / fx, height / fy, distance_m);
    });
    this.showCaption(content, (cy - height) / fy - CAPTION_GAP_TANGENT, distance_m);
  }

  /** Shows the text of `content` at `distanceM`. `top` is a tangent of the visual angle. */
  showCaption(content, top, distanceM) {
    this.#captionPanel.showText(content.title, content.text, formatHint(content), top, distanceM);
  }

  /** @param {number} level - An 8-bit value. */
  setBackgroundLevel(level) {
    this.renderer.setClearColor(new THREE.Color().setScalar(level / 255));
  }

  #clearScreen() {
    for (const panel of this.#panels) panel.visible = false;
    this.setBackgroundLevel(GREY_LEVEL);
  }
}

function formatHint({ choices, actions = {} }) {
  const hints = [
    choices && "Thumbstick up or down: Select",
    actions.toggle && "Trigger: Switch",
    actions.confirm && `A or X: ${actions.confirm}`,
  ];
  return hints.filter(Boolean).join("  ·  ");
}

function measureIpdMm(views) {
  const [left, right] = [views[0], views.at(-1)].map((view) => new THREE.Vector3().copy(view.transform.position));
  return Math.round(left.distanceTo(right) * 10_000) / 10;
}
