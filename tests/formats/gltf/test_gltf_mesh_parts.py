"""A glTF mesh whose primitives have different vertex accessors is written back as one mesh."""

import io

import numpy as np
import pytest
from support.gltf_files import SQUARE, GltfBuilder, unpack_glb

import grove3d as g3


def load_split_mesh(*, is_morphed=False, is_skinned=False):
    """Load two nodes that share a mesh with three primitives."""
    builder = GltfBuilder()
    primitives = [{"attributes": {"POSITION": builder.add_accessor(np.add(SQUARE, z)[:3])}} for z in range(3)]
    for primitive in primitives:
        if is_morphed:
            primitive["targets"] = [{"POSITION": builder.add_accessor(np.eye(3))}]
        if is_skinned:
            primitive["attributes"]["JOINTS_0"] = builder.add_accessor([(0,) * 4] * 3, "uint8")
            primitive["attributes"]["WEIGHTS_0"] = builder.add_accessor([(1, 0, 0, 0)] * 3)
    mesh = builder.add("meshes", name="body", primitives=primitives)
    for name in ("left", "right"):
        builder.add("nodes", name=name, mesh=mesh, **({"skin": 0} if is_skinned else {}))
    if is_skinned:
        builder.add("skins", joints=[builder.add("nodes", name="joint")])
    if is_morphed:
        sampler = {"input": builder.add_accessor([0, 1]), "output": builder.add_accessor([0, 1])}
        channel = {"sampler": 0, "target": {"node": 0, "path": "weights"}}
        builder.add("animations", samplers=[sampler], channels=[channel])
    return builder.load()


def save_document(world, lossless=False):
    g3.save(world, file := io.BytesIO(), format="glb", lossless=lossless)
    return unpack_glb(file.getvalue())[0]


def count_primitives_per_node(document):
    return [len(document["meshes"][node["mesh"]]["primitives"]) for node in document["nodes"] if "mesh" in node]


@pytest.mark.parametrize("lossless", [False, True])
@pytest.mark.parametrize("is_morphed", [False, True])
def test_mesh_and_nodes_are_not_split(lossless, is_morphed):
    document = save_document(load_split_mesh(is_morphed=is_morphed), lossless)
    assert [mesh["name"] for mesh in document["meshes"]] == ["body"]
    assert count_primitives_per_node(document) == [3, 3]
    assert [node["name"] for node in document["nodes"] if "children" not in node] == ["left", "right"]
    assert sum(len(animation["channels"]) for animation in document.get("animations", [])) == is_morphed


def test_skinned_mesh_is_not_split():
    document = save_document(load_split_mesh(is_skinned=True))
    assert len(document["meshes"]) == len(document["skins"]) == 1 and count_primitives_per_node(document) == [3, 3]


@pytest.mark.parametrize("edit", [{"translation": (1, 0, 0)}, {"name": "lid"}, {"weights": [0.5]}])
def test_edited_part_gets_its_own_node(edit):
    world = load_split_mesh(is_morphed=True)
    world.find("right").children[1].update(**edit)
    assert sorted(count_primitives_per_node(save_document(world))) == [1, 2, 3]
