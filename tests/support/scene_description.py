"""A description of a scene that is independent of its node structure and of the file writers, and its comparison.

A description maps each aspect of a scene, such as "colors", to an array or a set. An empty value means that the scene
does not have that aspect. Aspects whose value is a list are not compared.
"""

import copy
import re

import numpy as np

import grove3d as g3

PRIMITIVE_TYPES = {"points": 1, "lines": 2, "triangles": 3}
POSITION_TOLERANCE = 0.01
"""The displacement from M3G's 7-bit skin weights is below this. Float32 far from the origin is not."""
COLOR_TOLERANCE = 0.03
"""The largest difference between multiplying two colours in sRGB and in linear RGB, as glTF does. It also exceeds half
a step of STL's 5-bit colours."""
CORNER_TOLERANCES = {
    "normals": 0.02,
    "colors": COLOR_TOLERANCE,
    "alpha": COLOR_TOLERANCE,
    "textures": COLOR_TOLERANCE,
    "emission": COLOR_TOLERANCE,
    "unlit": 0,
    "roughness": 0.02,
    "metalness": 0.02,
    "attributes": 1e-6,
}
"""The aspects that have a value at each corner of a primitive. It is NaN where the source does not specify it."""
ANIMATION_TIME = 0.6
PLACEHOLDER_NAME = re.compile(r"|(default|shape)(_\d+)?")
"""No name, or one that OBJ requires for an unnamed shape."""


def encode_srgb(linear):
    linear = np.asarray(linear, float)
    return np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


def to_rgba(colors):
    return np.concatenate([colors, np.ones((*colors.shape[:-1], 4 - colors.shape[-1]))], axis=-1)


def sample_nearest_texels(unit, texcoords):
    homogeneous = np.concatenate([texcoords[..., :2], np.broadcast_to((0, 1), (*texcoords.shape[:-1], 2))], axis=-1)
    s, t = np.moveaxis(homogeneous if unit.transform is None else homogeneous @ unit.transform.T, -1, 0)[:2] % 1
    pixels = unit.texture.image.rgba()[:: -1 if unit.texture.origin == "bottom_left" else 1]
    return (
        pixels[(t * len(pixels)).astype(int) % len(pixels), (s * pixels.shape[1]).astype(int) % pixels.shape[1]] / 255
    )


def describe_surface(geometry, primitives, appearance, indices):
    """Return the values of the aspects that do not depend on the transform, broadcastable to (primitive, corner, N)."""

    def sample(unit, default=1):
        if unit is None or unit.texcoord_set > len(geometry.extra_texcoords) or geometry.texcoords is None:
            return default
        texcoords = (geometry.texcoords, *geometry.extra_texcoords)[unit.texcoord_set]
        return sample_nearest_texels(unit, texcoords[indices])[..., :3]

    material, units = appearance.material, {unit.mode: unit for unit in appearance.textures}
    colors = None if geometry.colors is None else geometry.colors[indices]
    colors = colors if primitives.face_colors is None else primitives.face_colors[:, None]
    if not appearance.vertex_colors or getattr(material, "color_target", None) == "none":
        colors = None
    rgba = np.array(appearance.color) * (1 if colors is None else to_rgba(colors))
    texels = sample(getattr(material, "base_color_map", None) or units.get("modulate"))
    surface = {"emission": 0, "unlit": material is None, "roughness": np.nan, "metalness": 0, "textures": texels}
    if isinstance(material, g3.PhysicalMaterial):
        rgba = rgba * material.base_color
        rgba[..., :3] = encode_srgb(rgba[..., :3])
        surface.update(unlit=material.unlit, metalness=material.metallic * (not material.unlit))
        if not material.unlit:
            emission = encode_srgb(np.multiply(material.emissive[:3], material.emissive_strength))
            surface.update(emission=emission * sample(material.emissive_map), roughness=material.roughness)
    elif material is not None:
        rgba = rgba * (material.diffuse if colors is None else 1)
        roughness = (2 / (material.shininess + 2)) ** 0.25 if any(material.specular[:3]) else np.nan
        emission = np.multiply(material.emissive[:3], texels) + sample(units.get("add"), default=0)
        surface.update(emission=emission, roughness=roughness)
    attribute = geometry.attributes.get("TEMPERATURE")
    surface["attributes"] = np.nan if attribute is None else attribute[indices]
    return surface | {"colors": rgba[..., :3], "alpha": 1 if appearance.blend == "replace" else rgba[..., 3:]}


def is_faceted(geometry, triangles):
    """Return whether the normals only repeat the face normals, and so are not data of their own."""
    corners, normals = geometry.positions[triangles], geometry.normals[triangles]
    edges = corners[:, 1:] - corners[:, :1]
    return (abs(normals @ edges.mT) <= 0.01 * np.linalg.norm(edges, axis=2)[:, None]).all()


def describe_drawable(drawable, matrix):
    """Return (primitive, corner, 3) arrays by aspect. Front faces wind counter-clockwise."""
    geometry, primitives, appearance = drawable
    indices, linear = primitives.get_indices(geometry), matrix[:3, :3]
    arrays = describe_surface(geometry, primitives, appearance, indices)
    arrays.update(positions=geometry.positions[indices] @ linear.T + matrix[:3, 3], normals=np.nan)
    if geometry.normals is not None and indices.shape[1] == 3 and not is_faceted(geometry, indices):
        normals = geometry.normals[indices] @ np.linalg.inv(linear)
        arrays["normals"] = normals / np.linalg.norm(normals, axis=-1, keepdims=True).clip(1e-30)
    is_mirrored = np.linalg.det(linear) < 0 and not appearance.mirror_flips_faces
    step = -1 if indices.shape[1] == 3 and is_mirrored != (appearance.winding == "cw") else 1
    return {
        name: np.broadcast_to(array, (*indices.shape, 3))[:, ::step].astype(float) for name, array in arrays.items()
    }


def collect_primitives(world, corner_count):
    """Return the arrays of `describe_drawable` for all the primitives of `world` that have `corner_count` vertices."""
    parts = [
        describe_drawable(drawable, shape.world_transform @ matrix)
        for shape in world.walk()
        if isinstance(shape, g3.Shape3D)
        for matrix in (np.eye(4)[None] if shape.instances is None else shape.instances.matrices())
        for drawable in shape.list_drawables()
        if drawable.primitives.get_indices(drawable.geometry).shape[1] == corner_count
    ]
    empty = np.zeros((0, corner_count, 3))
    return {name: np.vstack([empty, *[part[name] for part in parts]]) for name in ("positions", *CORNER_TOLERANCES)}


def describe_light(light, lit_materials):
    """Return the class, the displayed colour, and the world-space position and direction where they have an effect."""
    class_index = [g3.AmbientLight, g3.DirectionalLight, g3.PointLight, g3.SpotLight].index(type(light))
    matrix, position, direction = light.world_transform, np.zeros(3), np.zeros(3)
    if hasattr(light, "position"):
        position = matrix[:3, :3] @ light.position + matrix[:3, 3]
    if hasattr(light, "direction"):
        direction = matrix[:3, :3] @ light.direction
    color = light.color[:3] if lit_materials else (0, 0, 0)
    if any(isinstance(material, g3.PhysicalMaterial) for material in lit_materials):
        color = encode_srgb(color)
    return [class_index, *color, *position, *direction]


def describe_scene(world):
    nodes = list(world.walk())
    named_nodes = [node for node in nodes if not PLACEHOLDER_NAME.fullmatch(node.name) and node is not world]
    geometries = list(world.find_all(g3.Geometry))
    materials = [appearance.material for appearance in world.find_all(g3.Appearance)]
    lit_materials = [material for material in materials if material and not getattr(material, "unlit", False)]
    posed_world = copy.deepcopy(world).animate(ANIMATION_TIME)
    return {
        **{name: collect_primitives(world, count) for name, count in PRIMITIVE_TYPES.items()},
        "animation": {
            name: collect_primitives(posed_world, count)
            for name, count in PRIMITIVE_TYPES.items()
            if world.find(g3.AnimationTrack)
        },
        "lights": np.array([describe_light(node, lit_materials) for node in nodes if isinstance(node, g3.Light)]),
        "cameras": np.array([[node.fovy, *node.world_transform.flat] for node in nodes if isinstance(node, g3.Camera)]),
        "background": np.array(world.background.color[:3] if world.background else ()),
        "names": {node.name for node in named_nodes},
        "hierarchy": {
            (node.name, ancestor.name)
            for node in named_nodes
            for ancestor in node.ancestors()
            if ancestor in named_nodes
        },
        "skins": {"skin" for node in nodes if getattr(node, "skin", None)},
        "morphs": {len(node.targets) for node in nodes if getattr(node, "targets", None)},
        "user ids": {node.user_id for node in nodes if node.user_id},
        "user objects": {repr(node.user_object) for node in nodes if node.user_object},
        "copyright": {world.copyright} - {""},
        "named groups": [node for node in named_nodes if isinstance(node, g3.Group)],
        "texcoords": [geometry for geometry in geometries if geometry.texcoords is not None],
        "varying colors": [geometry for geometry in geometries if geometry.colors is not None]
        + [owner for owner in (*geometries, *world.find_all(g3.Submesh)) if owner.face_colors is not None],
    }


def match_corners(expected, actual):
    """Return the indices that order the corners of `actual` as `expected`, or None if positions or windings differ."""
    if expected.shape != actual.shape:
        return None
    corner_count = expected.shape[1]
    rotations = (np.arange(corner_count)[:, None] + np.arange(corner_count)) % corner_count
    errors = abs(expected[:, None, None] - actual[:, rotations]).max(axis=(3, 4)).reshape(len(expected), -1)
    primitive_indices, rotation_indices = np.divmod(errors.argmin(axis=1), corner_count)
    is_match = errors.min(axis=1).max() < POSITION_TOLERANCE
    return (primitive_indices[:, None], rotations[rotation_indices]) if is_match else None


def find_coincident_corners(positions):
    corners = positions.reshape(-1, 3)
    return (corners[:, None] == corners).all(axis=2)


def compare_primitives(primitive_type, expected, actual):
    """Return the aspects in which the primitives of one type differ."""
    if not len(expected["positions"]):
        return {primitive_type} if len(actual["positions"]) else set()
    if (order := match_corners(expected["positions"], actual["positions"])) is None:
        return {primitive_type}
    differences = {
        name
        for name, tolerance in CORNER_TOLERANCES.items()
        if not ((abs(actual[name][order] - expected[name]) <= tolerance) | np.isnan(expected[name])).all()
    }
    if (find_coincident_corners(expected["positions"]) != find_coincident_corners(actual["positions"][order])).any():
        differences.add("connectivity")
    return differences


def find_differences(expected, actual):
    """Return the aspects of the description `expected` that the description `actual` has lost or changed."""
    differences = set()
    for name in PRIMITIVE_TYPES:
        differences |= compare_primitives(name, expected[name], actual[name])
        if expected["animation"] and name not in differences:
            posed_primitives = actual["animation"].get(name, actual[name])
            if name in compare_primitives(name, expected["animation"][name], posed_primitives):
                differences.add("animation")
    for name, value in expected.items():
        if isinstance(value, set) and not value <= actual[name]:
            differences.add(name)
        if isinstance(value, np.ndarray) and not (
            value.shape == actual[name].shape and np.allclose(value, actual[name], rtol=0, atol=POSITION_TOLERANCE)
        ):
            differences.add(name)
    return differences


def list_aspects(description):
    """Return the aspects that the scene of `description` has."""
    aspects = {name for name, value in description.items() if name not in PRIMITIVE_TYPES and len(value)}
    for name in PRIMITIVE_TYPES:
        if len((arrays := description[name])["positions"]):
            aspects |= {name, "colors"}
            aspects |= {key for key in ("normals", "roughness", "attributes") if not np.isnan(arrays[key]).all()}
            aspects |= {key for key in ("emission", "unlit", "metalness") if arrays[key].any()}
            aspects |= {key for key in ("alpha", "textures") if (arrays[key] < 1).any()}
    return aspects
