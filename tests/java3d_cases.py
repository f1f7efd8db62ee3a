"""Render scenes in the schema of data/java3d/README.md through the public API, with Java 3D's conventions.

Usage: python tests/java3d_cases.py CASES_JSON OUTPUT_DIRECTORY [--backend cpu|gpu]
"""

import argparse
import json
import math
from pathlib import Path

import numpy as np
from PIL import Image

import grove3d as g3

WRAP_MODES = {"WRAP": "repeat", "CLAMP_TO_EDGE": "clamp", "CLAMP_TO_BOUNDARY": "border", "CLAMP": "half_border"}
COMBINER_SOURCES = {
    "TEXTURE_COLOR": "texture",
    "PREVIOUS_TEXTURE_UNIT_STATE": "previous",
    "OBJECT_COLOR": "primary",
    "CONSTANT_COLOR": "constant",
}


def read_cases(path):
    return json.loads(Path(path).read_bytes())["cases"]


def build_camera(spec):
    options = {"near": spec["near"], "far": spec["far"], "aspect": spec["right"] / spec["top"], "matrix": spec["pose"]}
    if spec["projection"] == "PARALLEL" and spec.get("local_eye_lighting"):
        # A negligible perspective term makes specular lighting use the camera's position instead of its axis.
        near, far = spec["near"], spec["far"]
        matrix = np.diag([1 / spec["right"], 1 / spec["top"], 2 / (near - far), 1])
        matrix[2, 3], matrix[3, 2] = (far + near) / (near - far), -1e-12
        return g3.Camera.generic(matrix, matrix=spec["pose"])
    if spec["projection"] == "PARALLEL":
        return g3.Camera.orthographic(2 * spec["top"], **options)
    return g3.Camera.perspective(math.degrees(2 * math.atan(spec["top"] / spec["near"])), **options)


def build_light(spec):
    light_classes = {
        "ambient": g3.AmbientLight,
        "directional": g3.DirectionalLight,
        "point": g3.PointLight,
        "spot": g3.SpotLight,
    }
    options = {name: spec[name] for name in ("direction", "position", "attenuation") if name in spec}
    if spec["type"] == "spot" and spec["spread_angle"] > math.pi / 2:  # Java 3D makes it a point light
        options["angle"] = 180
    elif spec["type"] == "spot":
        options |= {"angle": math.degrees(spec["spread_angle"]), "exponent": np.clip(spec["concentration"], 0, 128)}
    max_channel = max(*spec["color"], 1)
    return light_classes[spec["type"]](color=np.divide(spec["color"], max_channel), intensity=max_channel, **options)


def build_fog(spec):
    if spec["type"] == "linear":
        return g3.Fog("linear", color=spec["color"], near=spec["front"], far=spec["back"])
    return g3.Fog("exponential", color=spec["color"], density=spec["density"])


def build_texture(spec, directory):
    images = [Image.open(directory / name).convert(spec["format"]) for name in spec["images"]]
    minify, magnify = ("nearest" if spec[key].endswith("POINT") else "linear" for key in ("min_filter", "mag_filter"))
    options = {
        "min_filter": minify,
        "mag_filter": magnify,
        "mipmap_filter": minify if spec["min_filter"].startswith("MULTI") else None,
        "wrap": [WRAP_MODES[mode] for mode in spec["wrap"]],
        "border_color": spec.get("boundary_color", (0, 0, 0, 0)),
        "origin": "bottom_left",
    }
    if spec["kind"] == "2d":
        return g3.Texture2D(images[0], mipmaps=images[1:], **options)
    return (g3.Texture3D if spec["kind"] == "3d" else g3.TextureCubeMap)(images, **options)


def build_combiner(spec):
    sources, operands = (
        [COMBINER_SOURCES[name] for name in spec["sources"]],
        [name.replace("SRC_", "") for name in spec["functions"]],
    )
    return g3.Combiner(spec["mode"], sources=sources, operands=operands, scale=spec["scale"])


def build_texture_unit(spec, directory):
    unit = g3.TextureUnit(build_texture(spec["texture"], directory), mode=spec["mode"], matrix=spec.get("transform"))
    unit.blend_color = spec.get("blend_color", (0, 0, 0, 0))
    if spec["mode"] == "COMBINE":
        unit.update(
            combine_rgb=build_combiner(spec["combine_rgb"]), combine_alpha=build_combiner(spec["combine_alpha"])
        )
    if "texgen" in spec:
        unit.generation = g3.TexCoordGeneration(**spec["texgen"])
    return unit


def is_complete(texture):
    """Return False for a mipmapped cube map: Java 3D generates no mipmaps for it, and disables the texture."""
    return texture["kind"] != "cube" or not texture["min_filter"].startswith("MULTI")


def build_material(spec, has_colors, local_viewer):
    options = {"color_target": "DIFFUSE", **spec, "shininess": np.clip(spec["shininess"], 1, 128)}
    if not has_colors:  # the diffuse colour replaces the missing vertex colours
        options |= dict.fromkeys(options["color_target"].lower().split("_and_"), spec["diffuse"])
    return g3.Material(local_viewer=local_viewer, **options)


def build_shape(spec, directory, local_viewer):
    mesh = json.loads((directory / spec["geometry"]).read_bytes())
    arrays = {"normals": mesh.get("normals"), "texcoords": mesh.get("uvs"), "colors": mesh.get("colors")}
    appearance = g3.Appearance(
        shading=spec["shade_model"],
        cull=spec["cull"],
        mirror_flips_faces=True,
        lift_outlines=False,
        two_sided_lighting=spec.get("back_face_normal_flip", False),
        polygon_mode=spec["polygon_mode"],
        line_width=math.floor(spec.get("line_width", 1) + 0.5),
        point_size=math.ceil(spec.get("point_size", 1) - 0.5),
        textures=[
            build_texture_unit(unit, directory)
            for unit in spec.get("texture_units", ())
            if is_complete(unit["texture"])
        ],
        blend="replace",
    )
    rgb, alpha = (1, 1, 1), 1
    if "material" in spec and "normals" in mesh:  # Java 3D disables lighting without normals
        appearance.material = build_material(spec["material"], "colors" in mesh, local_viewer)
    elif "colors" not in mesh:
        rgb = spec["color"]
    if blending := spec.get("transparency"):
        alpha = 1 - blending["value"]
        appearance.update(blend_factors=(blending["source"], blending["destination"]), depth_sort=False)
    if alpha_test := spec.get("alpha_test"):
        appearance.update(alpha_test=alpha_test["function"], alpha_threshold=alpha_test["value"])
    appearance.color = (*rgb, alpha)
    return g3.Shape3D(g3.Geometry(mesh["positions"], mesh["triangles"], **arrays), appearance, matrix=spec["transform"])


def build_world(case, directory):
    camera = build_camera(case["camera"])
    world = g3.World(*map(build_light, case["lights"]), background=case["background"], active_camera=camera)
    if "fog" in case:
        world.add(build_fog(case["fog"]))
    if "model_clip" in case:
        world.add(g3.ModelClip(case["model_clip"]))
    shapes = [build_shape(spec, directory, case["camera"].get("local_eye_lighting", False)) for spec in case["shapes"]]

    def compute_camera_distance(shape):
        center = shape.matrix @ (*np.mean(shape.geometry.get_aabb(), axis=0), 1)
        return np.linalg.norm(center[:3] - camera.matrix[:3, 3])

    # Java 3D sorts blended shapes by the distance to their centres, and draws their triangles in index order.
    blended = [shape for shape in shapes if shape.appearance.blend_factors]
    return world.add(
        *(shape for shape in shapes if shape not in blended),
        *sorted(blended, key=compute_camera_distance, reverse=True),
    )


def render_case(case, directory, backend="cpu"):
    """Return the image of `case` as a (height, width, 3) uint8 array. Its files are relative to `directory`."""
    renderer = g3.Renderer(*case["size"], antialias=False, backend=backend)
    return renderer.render(build_world(case, Path(directory)), outputs=("color",)).color[..., :3]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--backend", choices=["cpu", "gpu"], default="cpu")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    for case in read_cases(args.cases):
        Image.fromarray(render_case(case, args.cases.parent, args.backend)).save(args.out / f"{case['name']}.png")


if __name__ == "__main__":
    main()
