// The viewer: shows the models of models.json one at a time, on a monitor or in a WebXR session.

import { SparkControls } from "@sparkjsdev/spark";
import * as THREE from "three";
import { HeadsetLabel } from "./label.js";
import { DEFAULT_MAX_STD_DEV, SplatModel, VR_MAX_STD_DEV } from "./splats.js";
import { attachXrSession, createXrRenderer, getYaw } from "./xr.js";

const FAR_PLANE_M = 100_000;
const FRAME_RATE_WINDOW_MS = 1000;

const canvas = document.querySelector("canvas");
const modelSelect = document.querySelector("#model");
const viewSelect = document.querySelector("#view");
const resetButton = document.querySelector("#reset");
const vrButton = document.querySelector("#vr");
const progressBar = document.querySelector("progress");
const statusLabel = document.querySelector("#status");
const scaleLabel = document.querySelector("#scale");
const frameRateLabel = document.querySelector("#frame-rate");
const records = await (await fetch("models.json", { cache: "no-cache" })).json();
const framebufferScale = Number(new URLSearchParams(location.search).get("resolution")) || 1;

const renderer = createXrRenderer({ canvas });
const headsetLabel = new HeadsetLabel();
const camera = new THREE.PerspectiveCamera(60, 1, 0.1, FAR_PLANE_M).add(headsetLabel);
const anchor = new THREE.Group(); // at the selected viewpoint, which it keeps level
const scene = new THREE.Scene().add(anchor, camera);
scene.background = new THREE.Color("black");
const controls = new SparkControls({ canvas });

/** @type {{record: object, model: SplatModel} | null} */
let shown = null;
/** The model that is loading. It replaces `shown` once it can be drawn. @type {{record, model?, controller} | null} */
let pending = null;
let requestedIndex = 0;
let isRecentreRequested = false;
let frameRateWindow = { startMs: 0, frameCount: 0 };

async function loadModel(index) {
  pending?.controller.abort();
  pending?.model?.dispose();
  requestedIndex = index;
  modelSelect.selectedIndex = index;
  const record = records[index];
  const request = { record, controller: new AbortController() };
  pending = request;
  const onProgress = (byteCount) => {
    if (pending !== request) return;
    const percent = Math.floor((100 * byteCount) / record.byte_count);
    progressBar.value = percent / 100;
    showStatus(`Loading ${record.name}: ${percent}% of ${(record.byte_count / 1e6).toFixed(1)} MB`);
  };
  onProgress(0);
  try {
    request.model = await SplatModel.load(renderer, record.url, { onProgress, signal: request.controller.signal });
  } catch (error) {
    if (pending !== request) return;
    pending = null;
    modelSelect.selectedIndex = records.indexOf(shown?.record);
    showStatus(`Cannot load ${record.name}: ${error.message}`);
    return;
  }
  request.model.isShown = false;
  request.model.setStartPose(record.views[isOfShownCapture(record) ? viewSelect.selectedIndex : 0].pose);
  anchor.add(request.model);
}

function isOfShownCapture(record) {
  return record.capture_index === shown?.record.capture_index;
}

function showPendingModel() {
  const { record, model } = pending;
  const shouldKeepViewpoint = isOfShownCapture(record);
  shown?.model.dispose();
  shown = { record, model };
  pending = null;
  model.isShown = true;
  if (shouldKeepViewpoint) {
    model.setStartPose(record.views[viewSelect.selectedIndex].pose);
  } else {
    viewSelect.replaceChildren(...record.views.map(({ name }) => new Option(name)));
    returnToCamera();
  }
  const counts = new Set([model.gaussianCount, record.source_gaussian_count]);
  showStatus(`${[...counts].map((count) => count.toLocaleString("en")).join(" of ")} Gaussians`);
  scaleLabel.textContent = record.scale;
}

/** Puts the monitor's camera, or the head on the next frame, at the selected viewpoint. */
function returnToCamera() {
  if (!shown) return;
  const view = shown.record.views[viewSelect.selectedIndex];
  shown.model.setStartPose(view.pose);
  camera.near = shown.record.near_plane_m;
  isRecentreRequested = renderer.xr.isPresenting;
  if (isRecentreRequested) return;
  anchor.position.set(0, 0, 0);
  anchor.rotation.y = 0;
  camera.position.set(0, 0, 0);
  camera.quaternion.fromArray(view.orientation);
  camera.fov = view.fov_y_deg;
  resizeViewport();
}

function resizeViewport() {
  if (renderer.xr.isPresenting) return;
  renderer.setSize(innerWidth, innerHeight);
  camera.aspect = innerWidth / innerHeight;
  camera.updateProjectionMatrix();
}

function showStatus(text) {
  progressBar.hidden = !pending;
  if (text === statusLabel.textContent) return;
  statusLabel.textContent = text;
  updateHeadsetLabel();
}

function updateHeadsetLabel() {
  if (!renderer.xr.isPresenting) return;
  const title = shown ? `${records.indexOf(shown.record) + 1}/${records.length}  ${shown.record.name}` : "";
  headsetLabel.setLines([title, `${frameRateLabel.textContent}  ·  ${statusLabel.textContent}`]);
}

function measureFrameRate(timeMs) {
  frameRateWindow.frameCount += 1;
  const durationMs = timeMs - frameRateWindow.startMs;
  if (durationMs < FRAME_RATE_WINDOW_MS) return;
  frameRateLabel.textContent = `${Math.round((1000 * frameRateWindow.frameCount) / durationMs)} fps`;
  frameRateWindow = { startMs: timeMs, frameCount: 0 };
  updateHeadsetLabel();
}

async function enterVr() {
  const session = await navigator.xr.requestSession("immersive-vr");
  session.addEventListener("select", () => records.length > 1 && loadModel((requestedIndex + 1) % records.length));
  session.addEventListener("squeeze", returnToCamera);
  await attachXrSession(renderer, session, framebufferScale);
  renderer.xr.getReferenceSpace().addEventListener("reset", returnToCamera);
  returnToCamera();
  updateHeadsetLabel();
}

function renderFrame(timeMs, frame) {
  const { isPresenting } = renderer.xr;
  if (pending?.model?.isDrawable) showPendingModel();
  const headPose = isRecentreRequested && frame?.getViewerPose(renderer.xr.getReferenceSpace());
  if (headPose) {
    anchor.position.copy(headPose.transform.position);
    anchor.rotation.y = getYaw(headPose.transform.orientation);
    isRecentreRequested = false;
  }
  if (!isPresenting) controls.update(camera);
  if (shown) shown.model.spark.maxStdDev = isPresenting ? VR_MAX_STD_DEV : DEFAULT_MAX_STD_DEV;
  headsetLabel.visible = isPresenting;
  measureFrameRate(timeMs);
  renderer.render(scene, camera);
}

modelSelect.append(...records.map(({ name }) => new Option(name)));
modelSelect.onchange = () => loadModel(modelSelect.selectedIndex);
viewSelect.onchange = returnToCamera;
resetButton.onclick = returnToCamera;
vrButton.onclick = () => enterVr().catch((error) => showStatus(`Cannot enter VR: ${error.message}`));
addEventListener("change", ({ target }) => target.blur()); // a focused <select> would capture the movement keys
addEventListener("keydown", ({ code, ctrlKey, metaKey }) => code === "KeyR" && !ctrlKey && !metaKey && returnToCamera());
addEventListener("resize", resizeViewport);
canvas.addEventListener("webglcontextlost", () => showStatus("The browser reset the GPU. Reload the page."));
renderer.xr.addEventListener("sessionend", returnToCamera);
resizeViewport();
renderer.setAnimationLoop(renderFrame);
loadModel(0);
vrButton.hidden = !(await navigator.xr?.isSessionSupported("immersive-vr"));
