// Gaussian splat models in three.js, rendered by Spark with the image formation of training.

import { SparkRenderer, SplatMesh } from "@sparkjsdev/spark";
import * as THREE from "three";

/** The near plane of our renderer's eye cameras, in metres. */
export const NEAR_PLANE_M = 0.2;
/** The default truncation radius, in standard deviations. */
export const DEFAULT_MAX_STD_DEV = 3;
/** The truncation radius that Spark advises for headsets, in standard deviations. */
export const VR_MAX_STD_DEV = Math.sqrt(5);

// Training linearizes the projection no further out than this, in NDC: 1 + 2 * FRUSTUM_MARGIN of image_formation.py.
const MAX_LINEARIZATION_NDC = 1.3;
const UNCLAMPED_JACOBIAN = "vec2 J2 = -(J1 * viewCenter.xy) * invZ;";
const CLAMPED_JACOBIAN = `
  vec2 clampedNdc = clamp(clipCenter.xy / clipCenter.w, -${MAX_LINEARIZATION_NDC}, ${MAX_LINEARIZATION_NDC});
  vec2 J2 = J1 * (clampedNdc + projectionMatrix[2].xy) / vec2(projectionMatrix[0][0], projectionMatrix[1][1]);`;

/**
 * One SPZ model with its own depth sort. While it is in a rendered scene it stays sorted for the camera, whatever
 * `isShown` is, so a change of `isShown` takes effect on the next frame.
 *
 * Move the model, not a camera rig: in WebXR, Spark's sorting and shading ignore the camera's parent.
 */
export class SplatModel extends THREE.Group {
  isShown = true;

  /**
   * Downloads and decodes a model. Rejects on an HTTP error, a corrupt file or an abort.
   * @param {THREE.WebGLRenderer} renderer
   * @param {string} url
   * @param {{onProgress?: (byteCount: number) => void, signal?: AbortSignal}} [options]
   * @returns {Promise<SplatModel>}
   */
  static async load(renderer, url, { onProgress, signal } = {}) {
    const fileBytes = await downloadBytes(url, onProgress, signal);
    const mesh = new SplatMesh({ fileBytes, fileType: "spz", extSplats: true, editable: false, raycastable: false });
    try {
      await mesh.initialized;
      signal?.throwIfAborted();
    } catch (error) {
      mesh.dispose();
      throw error instanceof Error ? error : new Error(String(error)); // Spark's decoder rejects with strings
    }
    return new SplatModel(renderer, mesh);
  }

  constructor(renderer, mesh) {
    super();
    this.mesh = mesh;
    this.spark = new SparkRenderer({
      renderer,
      maxStdDev: DEFAULT_MAX_STD_DEV,
      // Spark's defaults cull Gaussians centred beyond 1.4 in NDC and limit radii to 512 pixels, unlike training.
      clipXY: 1e6,
      maxPixelRadius: 1e6,
      // The dilation and the depth order match training, unlike Spark's defaults.
      preBlurAmount: 0.3,
      blurAmount: 0,
      sortRadial: false,
      accumExtSplats: true, // float32 centres
      enableLod: false,
    });
    clampProjectionJacobian(this.spark.material);
    // Spark would collect every SplatMesh of the scene, so it is given this group as the scene.
    this.spark.onBeforeRender = (_renderer, _scene, camera) => {
      SparkRenderer.prototype.onBeforeRender.call(this.spark, renderer, this, camera);
      if (!this.isShown) this.spark.geometry.instanceCount = 0;
    };
    this.add(mesh, this.spark);
  }

  get gaussianCount() {
    return this.mesh.numSplats;
  }

  /** Whether the first sort has finished. Nothing is drawn until then. */
  get isDrawable() {
    return this.spark.display.numSplats > 0;
  }

  /** Whether no sort is running or queued. A change of pose queues one within a frame. */
  get isSorted() {
    return this.isDrawable && !this.spark.sorting && !this.spark.sortDirty;
  }

  /** Applies a pose from `stereo/start_pose.py`, which puts a camera at this group's origin, facing -z. */
  setStartPose({ position, quaternion, scale }) {
    this.mesh.position.fromArray(position);
    this.mesh.quaternion.fromArray(quaternion);
    this.mesh.scale.setScalar(scale);
  }

  /** Removes the model from its scene, and frees its textures and its sort worker. */
  dispose() {
    this.removeFromParent();
    this.spark.dispose();
    this.mesh.dispose();
  }
}

/** Patches the vertex shader of Spark's `material` to evaluate the Jacobian within MAX_LINEARIZATION_NDC. */
function clampProjectionJacobian(material) {
  if (!material.vertexShader.includes(UNCLAMPED_JACOBIAN)) throw new Error("this version of Spark is not supported");
  material.vertexShader = material.vertexShader.replace(UNCLAMPED_JACOBIAN, CLAMPED_JACOBIAN);
}

async function downloadBytes(url, onProgress, signal) {
  const response = await fetch(url, { signal });
  if (!response.ok) throw new Error(`HTTP status ${response.status}`);
  let byteCount = 0;
  const counter = new TransformStream({
    transform(chunk, controller) {
      byteCount += chunk.length;
      onProgress?.(byteCount);
      controller.enqueue(chunk);
    },
  });
  return new Response(response.body.pipeThrough(counter)).arrayBuffer();
}
