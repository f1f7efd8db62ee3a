"""Pick results: Hit for one intersection, and RayHits for a batch of rays."""

from dataclasses import dataclass, field

import numpy as np

from grove3d.appearance.appearance import Appearance
from grove3d.core.arguments import check_integer
from grove3d.core.attribute_types import NDArray
from grove3d.core.capabilities import suspend_read_checks
from grove3d.core.fork_safe_locks import cached_property
from grove3d.picking.scene_cache import PickSnapshot
from grove3d.scene.node import Node
from grove3d.scene.shared_group import SceneGraphPath
from grove3d.scene.table.scene_table import find_row_path
from grove3d.spatial.transforms import cross, to_homogeneous


def build_path(snapshot: PickSnapshot, row: int) -> SceneGraphPath:
    return SceneGraphPath([snapshot.node_refs[path_row]() for path_row in find_row_path(row, snapshot.parents)])  # type: ignore[misc]


def _normalize(vector: NDArray) -> NDArray:
    return vector / (np.linalg.norm(vector) or 1.0)


@dataclass(frozen=True, eq=False)
class Hit:
    """The intersection of a pick with `node`, which is reached by `path`.

    `position` and `normal` are in world space, of shape (3,). `distance` is in the unit that the probe defines.
    `triangle_id` is the index of the triangle, line or point in its submesh, and `barycentrics` has a weight for each
    of its vertices.
    """

    node: Node
    path: SceneGraphPath = field(repr=False)
    distance: float
    position: NDArray
    instance_id: int = 0
    submesh_id: int = 0
    triangle_id: int = 0
    barycentrics: NDArray = field(default_factory=lambda: np.array([1.0, 0.0, 0.0]), repr=False)
    world_transform: NDArray = field(default_factory=lambda: np.eye(4), repr=False)
    """The (4, 4) matrix from the space of the mesh's vertices to world space."""
    _vertex_arrays: dict[str, NDArray] = field(default_factory=dict, repr=False)
    _vertex_indices: NDArray | None = field(default=None, repr=False)
    _appearance: Appearance | None = field(default=None, repr=False)
    _sprite_uv: NDArray | None = field(default=None, repr=False)

    @property
    def user_id(self) -> int:
        """The `user_id` of `node` or, if that is 0, of its nearest ancestor that has one, as in `Frame.user_id`."""
        return self.path.user_id

    def _gather_attribute(self, name: str) -> NDArray:
        return self._vertex_arrays[name][self._vertex_indices].astype(float)

    @cached_property
    @suspend_read_checks()
    def local_normal(self) -> NDArray:
        """The unit normal in mesh space: interpolated from vertex normals, or else the face's, or else (0, 0, 1)."""
        if "normal" in self._vertex_arrays:
            return _normalize(self.barycentrics @ self._gather_attribute("normal"))
        if self._vertex_indices is None or len(self.barycentrics) < 3:
            return np.array([0.0, 0.0, 1.0])
        a, b, c = self._gather_attribute("position")
        clockwise = self._appearance is not None and self._appearance.winding == "cw"
        return _normalize(cross(c - a, b - a) if clockwise else cross(b - a, c - a))

    @property
    def normal(self) -> NDArray:
        """`local_normal` in world space. Unlike a Frame's normal, it is not flipped on a back face."""
        x, y, z = self.world_transform[:3, :3].T
        cofactors = np.array([cross(y, z), cross(z, x), cross(x, y)])
        return _normalize(self.local_normal @ cofactors * (-1 if cofactors[0] @ x < 0 else 1))

    @property
    def texcoords(self) -> NDArray | None:
        """The interpolated (s, t) of the mesh's `texcoords`, or None without any. For a sprite, see `texcoords_of`."""
        if (point := self._interpolate_texcoords(0)) is None:
            return self._sprite_uv
        return point[:2]

    def _interpolate_texcoords(self, set_index: int) -> NDArray | None:
        if (name := f"texcoord{set_index}") not in self._vertex_arrays:
            return None
        point: NDArray = to_homogeneous(self.barycentrics[None] @ self._gather_attribute(name))[0]
        return point

    @suspend_read_checks()
    def texcoords_of(self, unit: int) -> NDArray | None:
        """Return (s, t) for the texture unit with index `unit`, after its transform, or None if the mesh has no such
        set.

        For a sprite, return the position in its uncropped image, from (0, 0) at the top left to (1, 1).
        """
        check_integer("unit", unit)
        if self._appearance is None:
            return self._sprite_uv
        units = self._appearance.textures[unit : unit + 1]
        if (point := self._interpolate_texcoords(units[0].texcoord_set if units else unit)) is None:
            return None
        if units and units[0].transform is not None:
            point = units[0].transform @ point
        projected: NDArray = point[:2] / (point[3] or 1.0)
        return projected


def build_hit(snapshot: PickSnapshot, record: np.void) -> Hit:
    """Convert a HitRecord, which must not be a miss, to a Hit."""
    item_index = int(record["item_index"])
    primitive_index = int(record["primitive_index"])
    barycentrics = record["barycentrics"].copy()
    _, row, mesh_index, submesh, instance, *_ = snapshot.items[item_index].item()
    mesh, path = snapshot.shapes[row].meshes[mesh_index], build_path(snapshot, row)
    world = snapshot.item_states["world"][item_index].reshape(4, 4)
    vertex_arrays, vertex_indices = mesh.vertex_arrays, mesh.indices[primitive_index]
    if len(vertex_indices) < 3:  # the kernels repeat the last vertex of a line or point
        barycentrics = np.add.reduceat(barycentrics, range(len(vertex_indices)))
    point = world[:3, :3] @ (barycentrics @ vertex_arrays["position"].take(vertex_indices, axis=0)) + world[:3, 3]
    details = (
        instance,
        submesh,
        primitive_index,
        barycentrics,
        world.copy(),
        vertex_arrays,
        vertex_indices,
        mesh.appearance,
    )
    return Hit(path.node, path, float(record["distance"]), point, *details)


class RayHits:
    """The closest hit of each of N rays, as arrays. `hits[i]` returns one as a Hit, or None for a miss.

    `hit` is a boolean mask of the rays that hit. It, `distance`, `triangle_id` and the arrays below have N entries. For
    a miss, `distance` is infinite, `position` and `barycentrics` are NaN, and the ids are -1.
    """

    def __init__(self, snapshot: PickSnapshot, records: NDArray, origins: NDArray, directions: NDArray) -> None:
        """Internal. Created by `cast_rays`."""
        self._snapshot, self._records, self._rays = snapshot, records, (origins, directions)
        self.hit: NDArray = records["item_index"] >= 0
        self.distance: NDArray = np.where(self.hit, records["distance"], np.inf)
        self.triangle_id: NDArray = np.where(self.hit, records["primitive_index"], -1)
        self._nodes: dict[int, Node | None] = {}
        """The nodes on the paths to the hits, by row. The snapshot holds only weak references to them."""
        for row in snapshot.items["row"][np.bincount(records["item_index"] + 1)[1:].nonzero()].tolist():
            while row and row not in self._nodes:
                self._nodes[row], row = snapshot.node_refs[row](), snapshot.parents.item(row)

    def __len__(self) -> int:
        return len(self.hit)

    @suspend_read_checks()
    def __getitem__(self, index: int) -> Hit | None:
        return build_hit(self._snapshot, self._records[index]) if self.hit[index] else None

    def _gather_item_field(self, name: str) -> NDArray:
        """Return the PickItem field `name` for each ray, with -1 for a miss."""
        values: NDArray = np.append(self._snapshot.items[name], -1)[self._records["item_index"]]
        return values

    @cached_property
    def instance_id(self) -> NDArray:
        """The (N,) indices of the instances that were hit."""
        return self._gather_item_field("instance")

    @cached_property
    def submesh_id(self) -> NDArray:
        """The (N,) indices of the submeshes that were hit."""
        return self._gather_item_field("submesh")

    @cached_property
    def node(self) -> NDArray:
        """An (N,) object array of nodes, with None for a miss."""
        rows, row_indices = np.unique(self._gather_item_field("row"), return_inverse=True)
        return np.fromiter(map(self._nodes.get, rows.tolist()), object)[row_indices]

    @cached_property
    def user_id(self) -> NDArray:
        """The (N,) int32 `Hit.user_id` of each ray, with 0 for a miss."""
        rows, row_indices = np.unique(self._gather_item_field("row"), return_inverse=True)
        user_ids = [build_path(self._snapshot, row).user_id if row > 0 else 0 for row in rows.tolist()]
        return np.array(user_ids, np.int32)[row_indices]

    @cached_property
    def barycentrics(self) -> NDArray:
        """The (N, 3) weights of each triangle's vertices."""
        return np.where(self.hit[:, None], self._records["barycentrics"], np.nan)

    @cached_property
    def position(self) -> NDArray:
        """The (N, 3) hit positions in world space."""
        points: NDArray = self._rays[0] + self._rays[1] * np.where(self.hit, self.distance, np.nan)[:, None]
        return points
