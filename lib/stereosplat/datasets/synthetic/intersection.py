"""Ray intersection with the primitives, through a bounding volume hierarchy (BVH) with a child per SIMD lane."""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from stereosplat.datasets.synthetic.world import BOX, CYLINDER, SPHERE, Primitive
from stereosplat.geometry import FloatArray
from stereosplat.kernels import simd
from stereosplat.kernels.jit import helper
from stereosplat.kernels.vec3 import Vec3, dot, load_matrix, load_row, matvec, multiply, subtract

_MISS = 1e9  # the distance of a ray that hits nothing
_BOUNDS_PADDING_M = 1e-4  # covers the rounding of the bounds and of the ray to float32
STACK_DEPTH = 256


class Bvh(NamedTuple):
    kinds: np.ndarray  # [primitives]
    transforms: np.ndarray  # [primitives, 4, 3]: the matrix from world offsets to the unit shape, then the centre
    bounds: np.ndarray  # float32 [nodes, 6, LANES]: each child's minimum and maximum corner
    links: np.ndarray  # [nodes, LANES]: each child's node index, or ~primitive for a leaf

    @classmethod
    def from_primitives(cls, primitives: list[Primitive]) -> Bvh:
        transforms = np.array([[*(each.rotation / each.half_size).T, each.centre] for each in primitives])
        half_extents = np.array([np.abs(each.rotation) @ each.half_size for each in primitives])
        minima = transforms[:, 3] - half_extents
        maxima = transforms[:, 3] + half_extents
        nodes = [np.arange(len(primitives))]
        bounds = np.full((len(primitives), 6, simd.LANES), _MISS, np.float32)  # no ray reaches an unused lane
        links = np.zeros((len(primitives), simd.LANES), int)
        for index, node in enumerate(nodes):  # breadth first: the loop appends each node's children
            for lane, child in enumerate(_partition_node(node, minima, maxima)):
                bounds[index, :3, lane] = minima[child].min(0) - _BOUNDS_PADDING_M
                bounds[index, 3:, lane] = maxima[child].max(0) + _BOUNDS_PADDING_M
                links[index, lane] = len(nodes) if len(child) > 1 else ~child[0]
                if len(child) > 1:
                    nodes.append(child)
        return cls(np.array([each.kind for each in primitives]), transforms, bounds[: len(nodes)], links[: len(nodes)])


def _partition_node(node: np.ndarray, minima: FloatArray, maxima: FloatArray) -> list[np.ndarray]:
    """Partition the primitive indices `node` into up to LANES children, by splitting the largest child repeatedly."""

    def compute_cost(child: np.ndarray) -> float:
        sides = maxima[child].max(0) - minima[child].min(0)
        return sides @ np.roll(sides, 1) * (len(child) - 1)

    children = [node]
    costs = [0.0]
    while len(children) < min(len(node), simd.LANES):
        index = int(np.argmax(costs))
        child = children.pop(index)
        del costs[index]
        children += [child[part] for part in _split_node(minima[child], maxima[child])]
        costs += map(compute_cost, children[-2:])
    return children


def _split_node(minima: FloatArray, maxima: FloatArray) -> list[np.ndarray]:
    """Partition boxes by the surface area heuristic, after sorting them along an axis or by size."""

    def compute_prefix_costs(orders: np.ndarray) -> FloatArray:
        sides = np.maximum.accumulate(maxima[orders]) - np.minimum.accumulate(minima[orders])
        return ((sides * np.roll(sides, 1, axis=2)).sum(axis=2) * np.arange(1, len(orders) + 1)[:, None])[:-1]

    orders = np.column_stack([minima + maxima, (maxima - minima).sum(axis=1)]).argsort(axis=0)
    costs = compute_prefix_costs(orders) + compute_prefix_costs(orders[::-1])[::-1]
    split_index, order_index = divmod(int(costs.argmin()), orders.shape[1])
    return np.split(orders[:, order_index], [split_index + 1])


@helper
def transform_to_local(bvh: Bvh, primitive: int, point: Vec3) -> Vec3:
    return matvec(load_matrix(bvh.transforms[primitive]), subtract(point, load_row(bvh.transforms[primitive], 3)))


@helper
def _compute_reciprocal(v: Vec3) -> Vec3:
    return 1 / (v[0] + 1e-30), 1 / (v[1] + 1e-30), 1 / (v[2] + 1e-30)


@helper
def _intersect_box(minimum: Vec3, maximum: Vec3, origin: Vec3, inverse_direction: Vec3) -> tuple[float, float]:
    """Return the ray parameters of entry and exit, by the slab method. The ray misses if entry exceeds exit."""
    a = multiply(subtract(minimum, origin), inverse_direction)
    b = multiply(subtract(maximum, origin), inverse_direction)
    t_entry = max(min(a[0], b[0]), min(a[1], b[1]), min(a[2], b[2]))
    t_exit = min(max(a[0], b[0]), max(a[1], b[1]), max(a[2], b[2]))
    return t_entry, t_exit


@helper
def _intersect_primitive(bvh: Bvh, primitive: int, world_origin: Vec3, world_direction: Vec3) -> float:
    origin = transform_to_local(bvh, primitive, world_origin)
    direction = matvec(load_matrix(bvh.transforms[primitive]), world_direction)
    t_entry = -_MISS
    t_exit = _MISS
    if bvh.kinds[primitive] != SPHERE:
        t_entry, t_exit = _intersect_box((-1.0, -1.0, -1.0), (1.0, 1.0, 1.0), origin, _compute_reciprocal(direction))
    if bvh.kinds[primitive] != BOX:
        if bvh.kinds[primitive] == CYLINDER:
            origin = (origin[0], origin[1], 0.0)
            direction = (direction[0], direction[1], 0.0)
        a = dot(direction, direction) + 1e-30
        b = dot(origin, direction)
        discriminant = b * b - a * (dot(origin, origin) - 1)
        if discriminant < 0:
            return _MISS
        root = np.sqrt(discriminant)
        t_entry = max(t_entry, (-b - root) / a)
        t_exit = min(t_exit, (-b + root) / a)
    return t_entry if 0 < t_entry <= t_exit else _MISS


@helper
def _intersect_children(bvh: Bvh, node: int, origin: Vec3, inverse_direction: Vec3, max_distance: float) -> int:
    """Return a bitmask of the children whose bounds the ray enters before `max_distance`."""
    t_entry = simd.broadcast(0.0)
    t_exit = simd.broadcast(max_distance)
    for axis in range(3):
        a = (simd.load(bvh.bounds, 6 * node + axis) - origin[axis]) * inverse_direction[axis]
        b = (simd.load(bvh.bounds, 6 * node + 3 + axis) - origin[axis]) * inverse_direction[axis]
        t_entry = max(t_entry, min(a, b))
        t_exit = min(t_exit, max(a, b))
    return simd.to_bitmask(t_entry < t_exit)


@helper
def find_hit(bvh: Bvh, origin: Vec3, direction: Vec3, stack: np.ndarray, accept_any: bool) -> tuple[int, float]:
    """Return the first primitive on a ray, or -1, and its distance in lengths of `direction`.

    With `accept_any`, which suffices for a shadow ray, the primitive need not be the first.
    """
    inverse_direction = _compute_reciprocal(direction)
    closest_primitive = -1
    closest_distance = _MISS
    stack[0] = 0
    stack_size = 1
    while stack_size:
        stack_size -= 1
        node = stack[stack_size]
        lanes = _intersect_children(bvh, node, origin, inverse_direction, closest_distance)
        while lanes:
            link = bvh.links[node, trailing_zeros(lanes)]
            lanes &= lanes - 1
            if link > 0:
                stack[stack_size] = link
                stack_size += 1
                continue
            distance = _intersect_primitive(bvh, ~link, origin, direction)
            if distance < closest_distance:
                if accept_any:
                    return ~link, distance
                closest_primitive = ~link
                closest_distance = distance
    return closest_primitive, closest_distance
