// The headset display of the `free` condition: splat models at metric scale, seen with free head motion.

import * as THREE from "three";
import { HeadsetDisplay } from "./headset.js";
import { GREY_LEVEL, TextPanel } from "./panels.js";
import { NEAR_PLANE_M, SplatModel } from "./splats.js";
import { MOVE_BACK_MESSAGE, MODEL_ERROR_TEXT } from "./text.js";

const TARGET_FRAME_RATE_HZ = 72; // the lowest that every Quest offers
const FADE_DEPTH_M = 0.1; // from the radius to uniform grey
const TEXT_DISTANCE_M = 1.3;
const CAPTION_TOP_TANGENT = 0.6; // above the horizon, since most test cameras look down at their subject
const SORT_TIMEOUT_MS = 60_000;
// A sort that is running or queued when the pose is set may use the previous pose.
const MIN_SORT_START_COUNT = 3;
const MIN_SETTLING_FRAME_COUNT = 3;

function createFadeOverlay() {
  const material = new THREE.ShaderMaterial({
    uniforms: { alpha: { value: 0 } },
    vertexShader: "void main() { gl_Position = vec4(2.0 * position.xy, 0.0, 1.0); }",
    fragmentShader: `uniform float alpha; void main() { gl_FragColor = vec4(vec3(${GREY_LEVEL}.0 / 255.0), alpha); }`,
    transparent: true,
  });
  return Object.assign(new THREE.Mesh(new THREE.PlaneGeometry(), material), { frustumCulled: false, renderOrder: 1 });
}

/** Holds the two models of the current trial. Both are sorted in every frame, and one is drawn. */
export class FreeDisplay extends HeadsetDisplay {
  /** The head's pose relative to the start pose, as x, y, z in metres and a quaternion xyzw. */
  headPose = null;
  #resolutionScale;
  #modelByFile = new Map();
  #modelGroup = new THREE.Group();
  #head = new THREE.Group();
  #fadeOverlay = createFadeOverlay();
  #moveBackPanel = new TextPanel(200, 0);
  #radiusM = Infinity;
  #headOffsetM = 0;
  #isShowingModel = false;

  /** @param {number} resolutionScale - Relative to the framebuffer size that the browser recommends. */
  constructor(resolutionScale) {
    super(NEAR_PLANE_M);
    this.#resolutionScale = resolutionScale;
    this.#moveBackPanel.showText(MOVE_BACK_MESSAGE.title, MOVE_BACK_MESSAGE.text, "", 0.07, TEXT_DISTANCE_M);
    this.renderer.initTexture(this.#moveBackPanel.texture);
    this.anchor.add(this.#modelGroup, this.#head.add(this.#fadeOverlay, this.#moveBackPanel));
  }

  /** Whether the head is beyond the radius, where the model fades out. */
  get isFaded() {
    return this.#headOffsetM > this.#radiusM;
  }

  configureSession(session) {
    if (session.supportedFrameRates?.includes(TARGET_FRAME_RATE_HZ)) {
      session.updateTargetFrameRate(TARGET_FRAME_RATE_HZ).catch(console.warn);
    }
    return this.#resolutionScale;
  }

  /** Each trial starts along the test camera's heading, so the anchor also follows the head's yaw while grey. */
  updateAnchor(transform, isRecentreRequested) {
    super.updateAnchor(transform, isRecentreRequested || this.greyStartMs !== null);
    const anchorFromWorld = this.anchor.quaternion.clone().invert();
    const { x, y, z, w } = transform.orientation;
    this.#head.position.copy(transform.position).sub(this.anchor.position).applyQuaternion(anchorFromWorld);
    this.#head.quaternion.set(x, y, z, w).premultiply(anchorFromWorld);
    this.headPose = [...this.#head.position, ...this.#head.quaternion];
    this.#headOffsetM = this.#head.position.length();
    this.#updateFade();
  }

  /** Loads and sorts both models of a trial during its grey interval, and frees any others. */
  async prepareStimuli(stimuli, step) {
    if (!step.start_pose) return super.prepareStimuli(stimuli);
    for (const [file, model] of this.#modelByFile) {
      if (step.pictures.includes(file)) continue;
      model.dispose();
      this.#modelByFile.delete(file);
    }
    // In the order of their hashes, so that nothing depends on the presentation order.
    for (const { file, blob } of stimuli.toSorted((a, b) => a.file.localeCompare(b.file))) {
      if (!this.#modelByFile.has(file)) this.#modelByFile.set(file, await this.#loadModel(file, blob));
    }
    this.#modelByFile.forEach((model) => model.setStartPose(step.start_pose));
    this.#radiusM = step.radius_m;
    await this.#waitUntilSorted();
  }

  async #loadModel(file, blob) {
    const url = URL.createObjectURL(blob);
    try {
      // A file is named by its hash, so this also detects an error page or a truncated download.
      const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", await blob.arrayBuffer()));
      const hexDigest = Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("");
      if (!hexDigest.startsWith(file.split(".")[0])) throw new Error("it is missing or corrupt on the server");
      const model = await SplatModel.load(this.renderer, url);
      model.isShown = false;
      this.#modelGroup.add(model);
      return model;
    } catch (error) {
      throw new Error(`${MODEL_ERROR_TEXT} (${file}: ${error.message})`);
    } finally {
      URL.revokeObjectURL(url);
    }
  }

  /** A real head never rests, so `isSorted` may stay false. A model is then ready after several sorts. */
  #waitUntilSorted() {
    const sortTimesByModel = new Map([...this.#modelByFile.values()].map((model) => [model, new Set()]));
    const deadlineMs = performance.now() + SORT_TIMEOUT_MS;
    let frameCount = 0;
    return this.runFrameLoop(() => {
      this.showGrey();
      if (++frameCount <= MIN_SETTLING_FRAME_COUNT) return;
      sortTimesByModel.forEach((times, model) => times.add(model.spark.lastSortTime));
      const isReady = ([model, times]) => model.isSorted || (model.isDrawable && times.size >= MIN_SORT_START_COUNT);
      if ([...sortTimesByModel].every(isReady)) return true;
      if (performance.now() > deadlineMs) throw new Error(`${MODEL_ERROR_TEXT} (The depth sort timed out.)`);
    });
  }

  /** @param {import("./display.js").ScreenContent} content */
  drawScreen(content) {
    const shownModel = this.#modelByFile.get(content.images?.[0]?.file);
    this.#modelByFile.forEach((model) => (model.isShown = model === shownModel));
    this.#isShowingModel = Boolean(shownModel);
    this.#updateFade();
    super.drawScreen(shownModel ? {} : content);
    if (!shownModel) return;
    this.setBackgroundLevel(0); // as in training
    this.showCaption(content, CAPTION_TOP_TANGENT, TEXT_DISTANCE_M);
  }

  #updateFade() {
    this.#head.visible = this.#isShowingModel && this.isFaded;
    this.#fadeOverlay.material.uniforms.alpha.value = Math.min(1, (this.#headOffsetM - this.#radiusM) / FADE_DEPTH_M);
  }
}
