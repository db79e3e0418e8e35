// Textured quads for the headset. Their 8-bit values reach the framebuffer without colour conversion.

import * as THREE from "three";

/** The 8-bit value of the background. */
export const GREY_LEVEL = 128;
const TEXT_WIDTH_PX = 1400;
const TEXT_WIDTH_TANGENT = 0.95; // 51°, at which the smaller font subtends 1.5°
const TEXT_MARGIN_PX = 40;
const LINE_HEIGHT_PX = 56;
const ASCENT_PX = 42;

const VERTEX_SHADER = `
  varying vec2 texCoord;
  void main() {
    texCoord = vec2(uv.x, 1.0 - uv.y);
    gl_Position = projectionMatrix * modelViewMatrix * vec4(position, 1.0);
  }`;
// The negative LOD bias keeps mipmaps from blurring an image that is shown at about its native size.
const FRAGMENT_SHADER = `
  uniform sampler2D map;
  varying vec2 texCoord;
  void main() {
    gl_FragColor = vec4(texture2D(map, texCoord, -0.5).rgb, 1.0);
  }`;

/**
 * Creates a mipmapped texture whose first row is the image's top.
 * @param {ImageBitmap | HTMLCanvasElement} image
 * @returns {THREE.Texture}
 */
export function createTexture(image) {
  const filters = { minFilter: THREE.LinearMipmapLinearFilter, anisotropy: 4 };
  return Object.assign(new THREE.Texture(image), { ...filters, flipY: false, needsUpdate: true });
}

/** A fronto-parallel quad. */
export class Panel extends THREE.Mesh {
  /** @param {number} layer - 0 is visible to both eyes, 1 to the left and 2 to the right. */
  constructor(layer) {
    const shaders = { vertexShader: VERTEX_SHADER, fragmentShader: FRAGMENT_SHADER };
    super(new THREE.PlaneGeometry(), new THREE.ShaderMaterial({ uniforms: { map: { value: null } }, ...shaders }));
    // three.js draws opaque meshes first, and a splat model would cover them.
    this.material.transparent = true;
    this.renderOrder = 2;
    this.layers.set(layer);
    this.frustumCulled = false;
  }

  /** Shows `texture` at `distanceM`. `left`, `top`, `width` and `height` are tangents of the visual angle. */
  showTexture(texture, left, top, width, height, distanceM) {
    this.material.uniforms.map.value = texture;
    this.position.set(left + width / 2, top - height / 2, -1).multiplyScalar(distanceM);
    this.scale.set(width * distanceM, height * distanceM, 1);
    this.visible = true;
  }
}

/** A panel of centred text, visible to both eyes. */
export class TextPanel extends Panel {
  constructor(heightPx, paragraphGapPx) {
    super(0);
    this.canvas = Object.assign(document.createElement("canvas"), { width: TEXT_WIDTH_PX, height: heightPx });
    this.texture = createTexture(this.canvas);
    this.paragraphGapPx = paragraphGapPx;
  }

  /** Shows a title, paragraphs, any `choices` and a hint at `distanceM`. `top` is a tangent of the visual angle. */
  showText(title, text, hint, top, distanceM, choices) {
    const context = this.canvas.getContext("2d");
    context.fillStyle = `rgb(${GREY_LEVEL} ${GREY_LEVEL} ${GREY_LEVEL})`;
    context.fillRect(0, 0, TEXT_WIDTH_PX, this.canvas.height);
    Object.assign(context, { fillStyle: "black", textAlign: "center" });
    let y = 10;
    const drawLines = (lines, selectedIndex) => {
      for (const [index, line] of lines.entries()) {
        y += LINE_HEIGHT_PX;
        if (index === selectedIndex) context.fillRect(0, y - ASCENT_PX, TEXT_WIDTH_PX, LINE_HEIGHT_PX);
        context.fillStyle = index === selectedIndex ? "white" : "black";
        context.fillText(line, TEXT_WIDTH_PX / 2, y, TEXT_WIDTH_PX);
        context.fillStyle = "black";
      }
      y += this.paragraphGapPx;
    };
    context.font = "bold 46px sans-serif";
    drawLines([title]);
    context.font = "40px sans-serif";
    if (text) text.split("\n\n").forEach((paragraph) => drawLines(wrapText(context, paragraph)));
    if (choices) drawLines(choices.labels, choices.selectedIndex);
    context.font = "bold 40px sans-serif";
    drawLines(wrapText(context, hint));
    this.texture.needsUpdate = true;
    const height = (TEXT_WIDTH_TANGENT * this.canvas.height) / TEXT_WIDTH_PX;
    this.showTexture(this.texture, -TEXT_WIDTH_TANGENT / 2, top, TEXT_WIDTH_TANGENT, height, distanceM);
  }
}

function wrapText(context, paragraph) {
  const lines = [""];
  for (const word of paragraph.split(" ")) {
    if (context.measureText(`${lines.at(-1)} ${word}`).width > TEXT_WIDTH_PX - 2 * TEXT_MARGIN_PX) lines.push(word);
    else lines.push(`${lines.pop()} ${word}`);
  }
  return lines;
}
