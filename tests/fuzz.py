"""Fuzz one parser with atheris: python tests/fuzz.py obj|stl|ply|m3g|gltf DIRECTORY [libFuzzer options]

Each input must load as a scene that renders and saves, or raise a Grove3DError. For any other exception, the input and
traceback are written to DIRECTORY as find-*, and fuzzing continues. DIRECTORY also stores the corpus between runs.
Set GROVE3D_CHECK_BOUNDS=1 to abort on an out-of-bounds access in a kernel. pytest does not collect this file.
"""

import gc
import importlib
import json
import pkgutil
import random
import sys
import time
import traceback
import warnings
from pathlib import Path
from types import FunctionType
from unittest import mock

import atheris
from support import gltf_files, gltf_scenes, m3g_files, mesh_files

import grove3d as g3
from grove3d import formats
from grove3d.formats.gltf.lossless import loading
from grove3d.formats.registry import FORMATS
from grove3d.jit.kernels import HELPERS, Kernel
from grove3d.rendering.preview.fallbacks import render_with_fallbacks

MAX_RENDER_TIME_FRACTION = 0.25
"""Limits the time spent rendering: each new shader variant compiles, which would otherwise dominate the run."""
BOUNDARY_NUMBERS = [0, 1, -1, 2, 3, 4, 7, 16, 255, 256, 65535, 65536, 2**31 - 1, 2**31, 2**32, 2**63, 10**30, 10**400]
BOUNDARY_NUMBERS += [0.5, -0.5, 1e-30, 1e-320, 1e19, 3e38, -1e39, 1e308]
MTL_SEPARATOR = b"\n#mtl\n"
KEYWORDS = {
    "obj": """v vt vn vp f l p g o s off usemtl mtllib newmtl Ka Kd Ks Ke Ns Ni d Tr Tf illum Pr Pm map_Kd map_Ks map_Ke
        map_d map_Bump map_Pr bump norm refl -s -o -bm -mm -clamp -type on sphere spectral xyz brick.png / // \\""",
    "stl": "solid endsolid facet normal outer loop vertex endloop endfacet COLOR= MATERIAL=",
    "ply": """element property list vertex face edge tristrips material vertex_index vertex1 vertex2 texcoord texnumber
        nx ny nz s t u v alpha char uchar short ushort int uint float double int64 TextureFile brick.png""",
}
BOUNDARY_NUMBER_TOKENS = (
    "nan inf -inf 1e38 1e39 1e308 1e999 1e-45 -0 1,5 1.#QNAN 2147483648 -2147483649 99999999999999999999"
)


def format_ascii_ply(vertex_properties, other_elements, body):
    floats = "".join(f"property float {name}\n" for name in vertex_properties.split())
    header = f"ply\nformat ascii 1.0\ncomment TextureFile brick.png\nelement vertex 3\n{floats}{other_elements}"
    return f"{header}end_header\n{body}"


def build_obj_seeds():
    maps = b"newmtl brick\nPr 0.5\nPm 1\nmap_d brick.png\nbump -bm 2 brick.png\nmap_Ke -clamp on -o 1 1 brick.png\n"
    colors = b"v 0 0 0 1 0 0\nv 1 0 0 0 1 0\nv 0 1 0 \\\n 0 0 1\no a\nf 1 2 3\n"
    return [mesh_files.OBJ + MTL_SEPARATOR + mtl for mtl in (mesh_files.MTL, maps)] + [colors]


def build_stl_seeds():
    return [
        mesh_files.STL,
        mesh_files.make_binary_stl(),
        mesh_files.make_binary_stl(b"COLOR=\xff\0\0\xff", (0x8123, 0x7C00)),
    ]


def build_ply_seeds():
    points, indices = "0 0 0\n1 0 0\n0 1 0\n", "property list uchar int vertex_indices\n"
    texts = [
        format_ascii_ply("x y z nx ny nz s t", "", points.replace("\n", " 0 0 1 0.5 0.5\n")),
        format_ascii_ply("x y z", f"element tristrips 1\n{indices}", points + "7 0 1 2 -1 2 1 0\n"),
        format_ascii_ply("x y z", "element edge 1\nproperty int vertex1\nproperty int vertex2\n", points + "0 1\n"),
        format_ascii_ply(
            "x y z",
            f"element face 1\n{indices}property list uchar float texcoord\n",
            points + "3 0 1 2 6 0 0 1 0 0 1\n",
        ),
    ]
    return [mesh_files.PLY, mesh_files.make_binary_ply("<"), mesh_files.make_binary_ply(">"), *map(str.encode, texts)]


def build_m3g_seeds():
    linked, plain = m3g_files.M3GFileBuilder(), m3g_files.M3GFileBuilder()
    linked.add_square(appearance={"textures": [linked.add_texture(linked.add_external_reference("brick.png"))]})
    plain.add_world(
        plain.add_square(colors=[(9, 99, 9)] * 4), plain.add_light(131), camera=plain.add_camera(50, (60, 1, 1, 9))
    )
    all_types = m3g_files.build_all_types_file()
    return [b"".join(file.chunks) for file in (all_types, linked, plain)] + [all_types.to_bytes(compress=True)]


def build_foreign_gltf_seeds():
    """Return a GLB and a glTF file with features that Grove3D's exporter never writes."""
    file = gltf_files.GltfBuilder()
    sparse_indices = {"bufferView": file.add_view(b"\1\3"), "componentType": 5121}
    sparse = {"count": 2, "indices": sparse_indices, "values": {"bufferView": file.add_view(bytes(24))}}
    texture_transform = {"KHR_texture_transform": {"rotation": 1, "scale": [2, 1], "texCoord": 0}}
    texture_info = {
        "index": file.add_texture(mesh_files.PIXELS, sampler=file.add("samplers", wrapS=33648)),
        "extensions": texture_transform,
    }
    specular_glossiness = {
        "diffuseTexture": texture_info,
        "specularGlossinessTexture": texture_info,
        "glossinessFactor": 0.5,
    }
    mesh = file.add_mesh(
        {"TEXCOORD_0": file.add_accessor([(0, 0), (255, 0), (0, 255), (9, 9)], "uint8", normalized=True)},
        targets=[{"POSITION": file.add_accessor(gltf_files.SQUARE, sparse=sparse)}],
        material=file.add("materials", extensions={"KHR_materials_pbrSpecularGlossiness": specular_glossiness}),
    )
    sampler = {
        "input": file.add_accessor([0, 1]),
        "output": file.add_accessor([0, 1] * 3),
        "interpolation": "CUBICSPLINE",
    }
    target = {"node": file.add("nodes", mesh=mesh), "path": "weights"}
    file.add("animations", samplers=[sampler], channels=[{"sampler": 0, "target": target}])
    return [file.to_glb(), file.to_gltf()]


def build_gltf_seeds():
    scenes = [build() for build in gltf_scenes.SCENES.values()]
    exported = [gltf_files.save_to_bytes(scene, lossless=lossless) for scene in scenes for lossless in (False, True)]
    return [data for data in exported if len(data) < 32_000] + [
        gltf_files.save_to_bytes(scenes[2], quantize=True),
        *build_foreign_gltf_seeds(),
    ]


SEED_BUILDERS = {
    "obj": build_obj_seeds,
    "stl": build_stl_seeds,
    "ply": build_ply_seeds,
    "m3g": build_m3g_seeds,
    "gltf": build_gltf_seeds,
}


def prepare_model_file(format, data, directory):
    """Return the model bytes for the fuzzer input `data`, and write an OBJ's MTL part into `directory`.

    M3G checksums are added here, because a mutation would invalidate them.
    """
    if format == "obj":
        data, _, mtl = data.partition(MTL_SEPARATOR)
        (directory / "house.mtl").write_bytes(mtl)
    elif format == "m3g" and not data.startswith(m3g_files.IDENTIFIER[:4]):
        data = m3g_files.pack_file(m3g_files.pack_section(data))
    return data


def replace_random_bytes(data, rng):
    """Overwrite a few bytes of `data` without inserting or deleting any, so lengths and offsets stay valid."""
    data = bytearray(data)
    for _ in range(rng.randint(1, 3) if len(data) > 4 else 0):
        tokens = [
            bytes([rng.randrange(40)]),
            rng.randbytes(1),
            bytes(4),
            b"\xff" * 4,
            b"\xff\xff\x7f\x7f",
            b"\0\0\x80\x7f",
        ]
        token, index = rng.choice(tokens), rng.randrange(len(data) - 3)
        data[index : index + len(token)] = token
    return bytes(data)


def replace_json_value(document, rng):
    """Replace, copy or delete one random value in the parsed JSON `document`."""
    slots, containers = [], [document]
    for container in containers:
        for key in container if isinstance(container, dict) else range(len(container)):
            slots.append((container, key))
            if isinstance(container[key], dict | list):
                containers.append(container[key])
    container, key = rng.choice(slots)
    same_type_values = [other[name] for other, name in slots if type(other[name]) is type(container[key])]
    any_value = (lambda other, name: other[name])(*rng.choice(slots))
    values = [
        rng.choice(same_type_values),
        rng.choice(same_type_values),
        rng.choice(BOUNDARY_NUMBERS),
        rng.randrange(12),
        any_value,
    ]
    value = json.loads(json.dumps(rng.choice([*values, rng.choice([None, True, "", [], {}])])))
    roll = rng.random()
    if roll < 0.15:
        del container[key]
    elif roll < 0.3 and isinstance(container, list):
        container.append(value)
    elif roll < 0.3:
        other, name = rng.choice(slots)
        container[str(name)] = json.loads(json.dumps(other[name]))
    else:
        container[key] = value


def make_glb_mutation(data, rng):
    document, binary = gltf_files.unpack_glb(data)
    if rng.random() < 0.2:
        return gltf_files.pack_glb(document, replace_random_bytes(binary, rng))
    for _ in range(rng.choice([1, 1, 2])):
        replace_json_value(document, rng)
    return gltf_files.pack_glb(document, binary)


def make_mutation(format, data, max_size, seed):
    """Return a format-aware mutation of `data`, or else libFuzzer's default one, of at most `max_size` bytes."""
    rng = random.Random(seed)
    if format == "gltf" and rng.random() < 0.9:
        try:
            return make_glb_mutation(data, rng)[:max_size]
        except Exception:  # an earlier mutation corrupted the GLB container or its JSON
            pass
    if format == "m3g" and rng.random() < 0.7:
        return replace_random_bytes(data, rng)
    if format in KEYWORDS and rng.random() < 0.4:
        tokens = data.split(b" ")
        index = rng.randrange(len(tokens))
        _, end, rest = tokens[index].partition(b"\n")
        choices = rng.choice([KEYWORDS[format], BOUNDARY_NUMBER_TOKENS, "-3 -1 0 1 2 3 4 5 255 65536"]).split()
        tokens[index] = rng.choice(choices).encode() + end + rest
        return b" ".join(tokens)[:max_size]
    return atheris.Mutate(data, max_size)


def install_coverage_tracing():
    """Instrument the parsers and the scene classes for coverage. Kernels are skipped: Numba compiles their bytecode."""
    for module in pkgutil.walk_packages(formats.__path__, "grove3d.formats."):
        if not module.name.endswith(("trimesh", "draco")):
            importlib.import_module(module.name)
    objects = gc.get_objects()
    compiled = {*HELPERS, *(candidate.function for candidate in objects if type(candidate) is Kernel)}
    packages = tuple(f"grove3d.{package}" for package in ("formats", "geometry", "animation", "appearance", "scene"))
    for candidate in objects:
        if (
            type(candidate) is FunctionType
            and candidate not in compiled
            and (candidate.__module__ or "").startswith(packages)
        ):
            atheris.instrument_func(candidate)


class FuzzTarget:
    def __init__(self, format, directory):
        self.format, self.directory = format, directory
        self.start_time, self.render_seconds = time.monotonic(), 0.0

    def __call__(self, data):
        try:
            world = g3.load(
                prepare_model_file(self.format, data, self.directory), format=self.format, root=self.directory
            )
            if self.render_seconds <= MAX_RENDER_TIME_FRACTION * (time.monotonic() - self.start_time):
                self.render_and_save(world, data)
        except g3.Grove3DError:
            pass
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            last_frame = [frame for frame in frames if "grove3d" in frame.filename or frame.filename == __file__][-1]
            location = f"{Path(last_frame.filename).stem}-{last_frame.lineno}"
            finding_path = self.directory / f"find-{type(error).__name__}-{location}"
            if not finding_path.exists():
                finding_path.write_bytes(data)
                finding_path.with_suffix(".txt").write_text(traceback.format_exc(), "utf-8")
                print(f"FOUND {finding_path}: {error}", file=sys.stderr)

    def render_and_save(self, world, data):
        start = time.monotonic()
        try:
            world.animate(0.3)
            render_with_fallbacks(world, (24, 16))
            gltf_files.save_to_bytes(world, random.Random(data).choice(list(FORMATS)))
        except g3.LimitError:
            pass
        except g3.Grove3DError as error:
            raise AssertionError(f"the scene loaded, but rendering or saving it failed: {error}") from error
        finally:
            self.render_seconds += time.monotonic() - start


def main(format, directory, *options):
    directory = Path(directory)
    (directory / "corpus").mkdir(parents=True, exist_ok=True)
    (directory / "brick.png").write_bytes(mesh_files.encode_png())
    for index, seed in enumerate(SEED_BUILDERS[format]()):
        (directory / "corpus" / f"seed-{index}").write_bytes(seed)
    install_coverage_tracing()
    # Bypass the checksum, or mutated files would never reach the GROVE3D_scene reader.
    loading._compute_file_checksum = lambda _: mock.ANY
    warnings.simplefilter("error")
    warnings.simplefilter("ignore", g3.Grove3DWarning)
    defaults = ["-max_total_time=600", "-timeout=60", "-print_final_stats=1", f"-artifact_prefix={directory}/find-"]
    arguments = [sys.argv[0], str(directory / "corpus"), *defaults, *options]
    atheris.Setup(
        arguments,
        FuzzTarget(format, directory),
        custom_mutator=lambda *mutator_arguments: make_mutation(format, *mutator_arguments),
    )
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
