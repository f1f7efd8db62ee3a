"""JIT warm-up: compiles the kernels and renders common material variants, to fill the machine-code cache."""

import importlib
import io
import itertools
import pkgutil
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

import grove3d as g3
from grove3d.jit import Kernel
from grove3d.rendering.outputs import OUTPUTS

_STATIC_KERNEL_PACKAGES = (
    "formats",
    "geometry",
    "animation",
    "scene",
    "picking",
    "spatial",
    "rendering.drawlist",
    "rendering.lighting",
    "rendering.occlusion",
    "rendering.transmission",
    "rendering.backends.svg",
)
"""Packages whose kernels have no variants. The rasteriser's are specialised, so they are compiled by rendering."""


def _compile_static_kernels() -> None:
    names = ["grove3d.rendering.backends.common.texel_encoding"]
    for name in _STATIC_KERNEL_PACKAGES:
        package = importlib.import_module(f"grove3d.{name}")
        names += [module.name for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")]
    for name in names:
        for member in vars(importlib.import_module(name)).values():
            if isinstance(member, Kernel):
                assert member.address


def _generate_shapes() -> Iterator[g3.Shape3D]:
    """Yield meshes with and without normals and colours, in each material type: plain, textured and translucent."""
    sphere, texels = g3.sphere(segments=16), np.full((4, 4, 3), 200, np.uint8)
    colors = abs(sphere.positions)
    for normals, material in itertools.product((sphere.normals, None), (None, g3.Material(), g3.PhysicalMaterial())):
        uncolored = g3.Geometry(sphere.positions, sphere.triangles, normals=normals, texcoords=sphere.texcoords)
        colored = g3.Geometry(sphere.positions, sphere.triangles, normals=normals, colors=colors)
        variants: list[dict[str, Any]] = [{}, {"cull": "none"}, {"texture": texels}, {"color": (1, 1, 1, 0.5)}]
        yield from (g3.Shape3D(uncolored, g3.Appearance(material=material, **variant)) for variant in variants)
        yield g3.Shape3D(colored, g3.Appearance(material=material))
    for normals, min_filter in itertools.product((sphere.normals, None), ("linear", "nearest")):  # glTF-style textures
        textured_material = g3.PhysicalMaterial(base_color_map=g3.Texture2D(texels, min_filter=min_filter))
        mesh = g3.Geometry(sphere.positions, sphere.triangles, normals=normals, texcoords=sphere.texcoords)
        yield from (g3.Shape3D(mesh, g3.Appearance(material=textured_material, cull=cull)) for cull in ("back", "none"))
    yield g3.Shape3D(g3.sphere(segments=128))  # large enough for meshlet back-face culling
    for vertex_colors in (None, colors):
        yield g3.Shape3D(g3.Geometry(sphere.positions, colors=vertex_colors))
        yield g3.Shape3D(g3.Geometry(sphere.positions, lines=[(0, 20)], colors=vertex_colors))


def fill_jit_cache() -> None:
    _compile_static_kernels()
    texels, sphere = np.full((4, 4, 4), 128, np.uint8), g3.sphere(segments=16)
    world = g3.World(*_generate_shapes(), g3.Sprite3D(image=g3.Image2D(texels)))
    inside_camera = g3.Camera(near=0.1, translation=(0, 0, 0.95))  # exercises triangle clipping
    for antialias, outputs, occlusion in itertools.product((True, False), (("color",), tuple(OUTPUTS)), (True, False)):
        settings: dict[str, Any] = {"antialias": antialias, "ambient_occlusion": occlusion}
        g3.render(world, inside_camera, size=(8, 8), outputs=outputs, background=texels, **settings)
    for format in ("obj", "stl", "ply", "glb"):  # each loader has a different default material
        for mesh in (sphere, g3.Geometry(sphere.positions, sphere.triangles)):
            with warnings.catch_warnings(action="ignore", category=g3.Grove3DWarning):
                g3.save(g3.Shape3D(mesh), file := io.BytesIO(), format=format)
            g3.render(g3.load(file.getvalue(), format=format), size=(8, 8))
