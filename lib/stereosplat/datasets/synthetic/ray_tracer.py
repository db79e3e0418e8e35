"""A ray tracer for the synthetic scenes.

Sunlight and highlights are traced per pixel. Sky light and indirect light are baked into lightmaps, so that they are
noise-free and independent of the view.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter

from stereosplat.datasets.synthetic.intersection import STACK_DEPTH, Bvh, find_hit, transform_to_local
from stereosplat.datasets.synthetic.uv_mapping import (
    TextureAtlas,
    compute_face_sizes,
    compute_point_and_normal,
    compute_uv,
    sample_texture,
)
from stereosplat.datasets.synthetic.world import World
from stereosplat.geometry import Camera, FloatArray
from stereosplat.io import images
from stereosplat.kernels.jit import helper, kernel
from stereosplat.kernels.vec3 import (
    Vec3,
    add,
    add_weighted,
    dot,
    load_matrix,
    load_row,
    matvec,
    matvec_transposed,
    multiply,
    normalize,
    scale,
    store_row,
    subtract,
)
from stereosplat.parallel import map_in_threads

_LIGHTMAP_TEXEL_M = 0.05
_MAX_LIGHTMAP_SIDE = 128
_RAY_COUNTS_BY_BOUNCE = 8, 16, 64
_SUBPIXELS = np.array([(3, 1), (7, 3), (5, 7), (1, 5)]) / 8  # rotated-grid supersampling
_RAY_OFFSET_M = 1e-4  # along the normal, to avoid self-intersection
_GAMMA = 2.2
# Threads take interleaved batches of image rows or of lightmaps. The count is coprime to the six faces of a primitive.
_BATCH_COUNT = 17


class Shading(NamedTuple):
    """The material parameters of each primitive, and the lights."""

    texture_indices: np.ndarray
    gloss: np.ndarray
    emission: np.ndarray
    repeats: np.ndarray  # [primitives, 6, 2]: of the texture on each face
    local_to_world: np.ndarray  # [primitives, 3, 3]
    lights: np.ndarray  # [4, 3]: the sun's direction and colour, and the colours of the horizon and the zenith


class RayTracer(NamedTuple):
    bvh: Bvh
    shading: Shading
    albedo: TextureAtlas
    ambient: TextureAtlas  # the lightmaps, six per primitive

    @classmethod
    def from_world(cls, world: World, ambient_texels: FloatArray | None = None) -> RayTracer:
        """Build a tracer. The lightmaps are baked unless `ambient_texels`, an earlier `ambient.texels`, is provided."""
        primitives = world.primitives
        materials = [primitive.material for primitive in primitives]
        texture_indices = {material: index for index, material in enumerate(dict.fromkeys(materials))}
        face_sizes = np.array([compute_face_sizes(primitive) for primitive in primitives])
        repeats = [
            sizes / material.tile_m if material.tile_m else np.ones_like(sizes)
            for sizes, material in zip(face_sizes, materials)
        ]
        sun_direction = np.divide(world.sun_direction, np.linalg.norm(world.sun_direction))
        shading = Shading(
            np.array([texture_indices[material] for material in materials]),
            np.array([material.gloss for material in materials], float),
            np.array([material.emission for material in materials], float),
            np.array(repeats),
            np.array([primitive.rotation * primitive.half_size for primitive in primitives]),
            np.array([sun_direction, world.sun_color, world.horizon_color, world.zenith_color]),
        )
        albedo = TextureAtlas.from_textures([np.clip(material.texture, 0, 1) ** _GAMMA for material in texture_indices])

        texel_m = _LIGHTMAP_TEXEL_M * np.maximum(1, [np.linalg.norm(each.centre) / 2 - 2 for each in primitives])
        lightmap_sizes = np.clip(np.ceil(face_sizes / texel_m[:, None, None]), 3, _MAX_LIGHTMAP_SIDE)
        ambient = TextureAtlas.from_sizes(np.where(face_sizes > 0, lightmap_sizes, 0).astype(int).reshape(-1, 2))
        tracer = cls(Bvh.from_primitives(primitives), shading, albedo, ambient)
        if ambient_texels is None:
            tracer._bake_lightmaps()
        else:
            ambient.texels[:] = ambient_texels
        return tracer

    def render_image(self, camera: Camera) -> images.Uint8Image:
        linear_image, _ = self._trace_rays(camera, _SUBPIXELS)
        return images.quantize_image(linear_image ** (1 / _GAMMA))

    def render_depth(self, camera: Camera) -> FloatArray:
        """Return [H, W] metres along the optical axis, at pixel centres. The sky is infinite."""
        _, depth = self._trace_rays(camera, np.array([[0.5, 0.5]]))
        return depth

    def _trace_rays(self, camera: Camera, subpixels: FloatArray) -> tuple[FloatArray, FloatArray]:
        image = np.empty((camera.height, camera.width, 3))
        depth = np.empty((camera.height, camera.width))
        rays = np.array([*camera.rotation.T @ np.linalg.inv(camera.intrinsics), camera.centre])
        list(map_in_threads(partial(_trace_rows, self, rays, subpixels, image, depth), range(_BATCH_COUNT)))
        return image, depth

    def _bake_lightmaps(self) -> None:
        """Gather one more bounce per iteration, and blur the larger lightmaps."""
        for ray_count in _RAY_COUNTS_BY_BOUNCE:
            texels = np.empty_like(self.ambient.texels)
            list(map_in_threads(partial(_gather_lightmaps, self, ray_count, texels), range(_BATCH_COUNT)))
            for first_texel, width, height in self.ambient.layout[self.ambient.layout[:, 1:].max(axis=1) > 6]:
                lightmap = texels[first_texel : first_texel + width * height].reshape(height, width, 3)
                lightmap[:] = gaussian_filter(lightmap, (1.2, 1.2, 0))
            self.ambient.texels[:] = texels


@helper
def _compute_radiance(tracer: RayTracer, origin: Vec3, direction: Vec3, stack: np.ndarray) -> tuple[Vec3, float]:
    """Return the radiance that arrives along a ray, and the hit's distance in lengths of `direction`."""
    bvh, shading, albedo, ambient = tracer
    primitive, distance = find_hit(bvh, origin, direction, stack, False)
    if primitive < 0:
        elevation = min(max(normalize(direction)[2], 0.0) * 3, 1.0) ** 0.6
        return add_weighted(load_row(shading.lights, 2), 1 - elevation, load_row(shading.lights, 3), elevation), np.inf
    point = add_weighted(origin, 1.0, direction, distance)
    face, u, v = compute_uv(bvh.kinds[primitive], transform_to_local(bvh, primitive, point))
    world_to_local = load_matrix(bvh.transforms[primitive])
    _, local_normal = compute_point_and_normal(bvh.kinds[primitive], face, u, v)
    normal = normalize(matvec_transposed(world_to_local, local_normal))
    color = sample_texture(
        albedo,
        shading.texture_indices[primitive],
        u * shading.repeats[primitive, face, 0] % 1,
        v * shading.repeats[primitive, face, 1] % 1,
    )
    ambient_light = sample_texture(ambient, 6 * primitive + face, u, v)
    radiance = multiply(color, add_weighted(ambient_light, 1.0, (1.0, 1.0, 1.0), shading.emission[primitive]))

    sun_direction = load_row(shading.lights, 0)
    sun_color = load_row(shading.lights, 1)
    cosine = dot(normal, sun_direction)
    if cosine > 0 and find_hit(bvh, add_weighted(point, 1.0, normal, _RAY_OFFSET_M), sun_direction, stack, True)[0] < 0:
        gloss = shading.gloss[primitive]
        half_vector = normalize(subtract(sun_direction, normalize(direction)))
        specular = gloss * max(dot(normal, half_vector), 0.0) ** 48
        radiance = add(radiance, add_weighted(multiply(color, sun_color), cosine, sun_color, specular))
    return radiance, distance


@kernel
def _trace_rows(
    tracer: RayTracer, rays: FloatArray, subpixels: FloatArray, image: FloatArray, depth: FloatArray, batch: int
) -> None:
    """Fill a batch of rows. `rays` [4, 3] is the matrix from (x, y, 1) to a ray's direction, then its origin."""
    stack = np.empty(STACK_DEPTH, np.int64)
    for y in range(batch, depth.shape[0], _BATCH_COUNT):
        row = image[y]
        for x in range(depth.shape[1]):
            total = (0.0, 0.0, 0.0)
            for i in range(len(subpixels)):
                direction = matvec(load_matrix(rays), (x + subpixels[i, 0], y + subpixels[i, 1], 1.0))
                (r, g, b), depth[y, x] = _compute_radiance(tracer, load_row(rays, 3), direction, stack)
                total = add(total, (_tone_map(r), _tone_map(g), _tone_map(b)))
            store_row(row, x, scale(total, 1 / len(subpixels)))


@helper
def _tone_map(radiance: float) -> float:
    """Map radiance to [0, 1), linearly near 0."""
    return radiance / np.sqrt(0.75 + radiance * radiance)


@helper
def _gather_texel(tracer: RayTracer, lightmap: int, texel: int, ray_count: int, stack: np.ndarray) -> Vec3:
    """Average the incoming radiance at a lightmap texel over a cosine-weighted hemisphere."""
    bvh, shading, _, ambient = tracer
    primitive = lightmap // 6
    width = ambient.layout[lightmap, 1]
    height = ambient.layout[lightmap, 2]
    u = (texel % width + 0.5) / width
    v = (texel // width + 0.5) / height
    local_point, local_normal = compute_point_and_normal(bvh.kinds[primitive], lightmap % 6, u, v)
    normal = normalize(matvec_transposed(load_matrix(bvh.transforms[primitive]), local_normal))
    offset = matvec(load_matrix(shading.local_to_world[primitive]), local_point)
    origin = add(offset, add_weighted(load_row(bvh.transforms[primitive], 3), 1.0, normal, _RAY_OFFSET_M))
    total = (0.0, 0.0, 0.0)
    for i in range(ray_count):
        # The normal plus a uniform sample of the unit sphere is a cosine-weighted sample of the hemisphere.
        z = 1 - 2 * (i + (texel * 0.7548777 + 0.5) % 1) / ray_count
        azimuth = 2.3999632 * i + texel * 3.5804
        radius = np.sqrt(1 - z * z)
        direction = add_weighted(normal, 1.001, (radius * np.cos(azimuth), radius * np.sin(azimuth), z), 1.0)
        total = add(total, _compute_radiance(tracer, origin, direction, stack)[0])
    return scale(total, 1 / ray_count)


@kernel
def _gather_lightmaps(tracer: RayTracer, ray_count: int, texels: FloatArray, batch: int) -> None:
    layout = tracer.ambient.layout
    stack = np.empty(STACK_DEPTH, np.int64)
    for lightmap in range(batch, len(layout), _BATCH_COUNT):
        for texel in range(layout[lightmap, 1] * layout[lightmap, 2]):
            store_row(texels, layout[lightmap, 0] + texel, _gather_texel(tracer, lightmap, texel, ray_count, stack))
