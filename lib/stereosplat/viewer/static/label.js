// Text in a headset, where the page's own elements are not shown.

import * as THREE from "three";

const WIDTH_PX = 1024;
const LINE_HEIGHT_PX = 56;
const LINE_COUNT = 2;
const DISTANCE_M = 1.3;
const WIDTH_TANGENT = 0.7;
const CENTRE_TANGENT = -0.45; // 24° below the line of sight

/** Two lines of text, to be added to the camera. They are drawn over the splats. */
export class HeadsetLabel extends THREE.Mesh {
  #context;

  constructor() {
    const canvas = Object.assign(document.createElement("canvas"), { width: WIDTH_PX, height: LINE_COUNT * LINE_HEIGHT_PX });
    const map = Object.assign(new THREE.CanvasTexture(canvas), { colorSpace: THREE.SRGBColorSpace });
    const geometry = new THREE.PlaneGeometry(WIDTH_TANGENT, (WIDTH_TANGENT * canvas.height) / WIDTH_PX);
    super(geometry, new THREE.MeshBasicMaterial({ map, transparent: true, depthTest: false }));
    this.#context = canvas.getContext("2d");
    this.position.set(0, CENTRE_TANGENT, -1).multiplyScalar(DISTANCE_M);
    this.scale.setScalar(DISTANCE_M);
    this.renderOrder = 1;
  }

  /** @param {string[]} lines - One that is too long is condensed, not truncated. */
  setLines(lines) {
    const context = this.#context;
    context.fillStyle = "#1f2a37";
    context.fillRect(0, 0, WIDTH_PX, context.canvas.height);
    Object.assign(context, { fillStyle: "white", font: "38px sans-serif", textAlign: "center", textBaseline: "middle" });
    lines.forEach((line, index) => context.fillText(line, WIDTH_PX / 2, (index + 0.5) * LINE_HEIGHT_PX, WIDTH_PX - 20));
    this.material.map.needsUpdate = true;
  }
}
