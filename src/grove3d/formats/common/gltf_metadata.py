"""Queries on the glTF data that a scene carries but does not render, for writers to keep it or report it as lost.

`SceneObject.gltf_metadata` maps a role, which is the type of a glTF object such as "mesh" or "sampler", to the JSON
text of a `formats.gltf.schema.Metadata`. This module does not import the glTF package, which is slow to load.
"""

import json
from contextlib import suppress
from typing import Any

from grove3d.core.objects import SceneObject
from grove3d.scene.node import Node
from grove3d.scene.world import World

COPYRIGHT = "the copyright notice"
DROPPED_ROLE = "dropped"
"""The role of a World whose `features` member names the parts of the source file that were not loaded."""
MESH_PART_ROLE = "mesh part"
"""The role of each of several shapes that one glTF mesh was loaded as. Its `index` member is that of the mesh."""

_FEATURE_BY_MEMBER = {"extras": "extras", "xmp": "XMP metadata", "aspectRatio": "camera aspect ratios"}


def parse_members(owner: SceneObject, role: str) -> dict[str, Any]:
    """Return the members of `owner.gltf_metadata[role]`, or {} if it is absent or not a JSON object."""
    with suppress(KeyError, ValueError, RecursionError):
        if isinstance(members := json.loads(owner.gltf_metadata[role]), dict):
            return members
    return {}


def list_worlds(root: Node) -> list[World]:
    """Return `root`, if it is a World, and the Worlds below it, such as loaded models."""
    return [node for node in root.walk() if isinstance(node, World)]


def collect_copyright(root: Node) -> str:
    """Return the distinct copyright notices of the Worlds in the subtree of `root`, one per line."""
    return "\n".join(dict.fromkeys(world.copyright for world in list_worlds(root) if world.copyright))


def list_dropped_features(world: World) -> list[str]:
    """Return the parts of the source file of `world` that were not loaded, which no format can therefore keep."""
    features = parse_members(world, DROPPED_ROLE).get("features")
    return [str(feature) for feature in features] if isinstance(features, list) else []


def list_metadata_features(root: Node) -> list[str]:
    """Return a noun phrase for each kind of glTF data in the scene `root` that only a glTF file can keep."""
    features: list[str] = []
    for owner in root.find_all(SceneObject):
        if isinstance(owner, World):
            features += [COPYRIGHT] * bool(owner.copyright) + ["other scenes"] * bool(owner.other_scenes)
            features += list_dropped_features(owner)
        if getattr(owner, "variants", None) or getattr(owner, "variant_names", None):
            features.append("material variants")
        if isinstance(owner.user_object, dict) and any(isinstance(key, str) for key in owner.user_object):
            features.append("extras")
        for role in owner.gltf_metadata:
            members = parse_members(owner, role)
            features += [feature for member, feature in _FEATURE_BY_MEMBER.items() if member in members]
            features += [f"{role} names"] * ("name" in members)
    return list(dict.fromkeys(features))
