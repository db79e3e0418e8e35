// The WebXR setup that the study and the viewer share, so that both take the same layer path.

import * as THREE from "three";

/**
 * Creates a WebXR renderer without MSAA or foveation, whose 8-bit values reach the framebuffer unconverted.
 * @param {THREE.WebGLRendererParameters} [parameters]
 * @returns {THREE.WebGLRenderer}
 */
export function createXrRenderer(parameters = {}) {
  // Forces XRWebGLLayer. On a Quest, three.js would otherwise use a projection layer, which the tests cannot cover.
  delete globalThis.XRWebGLBinding;
  // The output colour space stays sRGB, since Spark linearizes its colours for any other.
  THREE.ColorManagement.enabled = false;
  const renderer = new THREE.WebGLRenderer({ antialias: false, depth: false, ...parameters });
  renderer.xr.enabled = true;
  renderer.xr.setReferenceSpaceType("local");
  renderer.xr.setFoveation(0);
  return renderer;
}

/**
 * Makes `renderer` present `session`, which is ended if that fails.
 * @param {THREE.WebGLRenderer} renderer
 * @param {XRSession} session
 * @param {number} framebufferScale - Relative to the size that the browser recommends.
 */
export async function attachXrSession(renderer, session, framebufferScale) {
  renderer.xr.setFramebufferScaleFactor(framebufferScale);
  await renderer.xr.setSession(session).catch((error) => session.end().then(() => Promise.reject(error)));
}

/** Returns the rotation about the vertical axis of `orientation`, a quaternion {x, y, z, w}, in radians. */
export function getYaw({ x, y, z, w }) {
  return new THREE.Euler().setFromQuaternion(new THREE.Quaternion(x, y, z, w), "YXZ").y;
}
