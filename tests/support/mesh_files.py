"""Small OBJ, MTL, STL and PLY fixtures, and functions that inspect the loaded scenes."""

import io
import struct

import numpy as np
from PIL import Image

import grove3d as g3

OBJ = b"""# a roof and a wall
mtllib house.mtl
v 0 0 0
v 1.5 0 0
v 1.5 1.25 0
v 0 1.25 0
v 0.75 0.5 0
v 0.75 2e0 -1.0E-1
vt 0 0
vt 1 0
vt 0.5 1
vn 0 0 1
g wall
usemtl brick
f 1/1/1 2/2/1 3/3/1 5/1/1 4/2/1
g roof
usemtl paint
s 1
f -3 -4 -1
l 1 2 3
p 6
"""
MTL = b"""newmtl brick
Kd 0.5 0.25 1
map_Kd -s 2 2 1 brick.png
newmtl paint
Kd 0.25 0.5 0.75
Ks 0.5 0.5 0.5
Ns 20.5
d 0.5
"""
STL = b"""solid wedge
facet normal 0 0 1
 outer loop
  vertex 0 0 0
  vertex 1.5 0 0
  vertex 0 1.25e+000 0
 endloop
endfacet
facet normal 1 0 0
 outer loop
  vertex 0 0 0
  vertex 0 1.25 0
  vertex 0 0 2.5
 endloop
endfacet
endsolid wedge
"""
PLY = b"""ply
format ascii 1.0
comment a quad and a triangle
element vertex 5
property float x
property float y
property float z
property uchar red
property uchar green
property uchar blue
element face 2
property list uchar int vertex_indices
end_header
0 0 0 255 0 0
1.5 0 0 0 255 0
1.5 1.25 0 0 0 255
0 1.25 0 51 51 51
0.5 2 0.25 0 0 0
4 0 1 2 3
3 3 2 4
"""
PIXELS = np.arange(24, dtype=np.uint8).reshape(2, 4, 3) * 10


def encode_png(pixels=PIXELS):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def encode_sgi(pixels, is_rle):
    height, width, channels = pixels.shape
    header = struct.pack(">HBBHHHH500x", 474, is_rle, 1, 2 + (channels > 1), width, height, channels)
    rows = [row.tobytes() for plane in pixels[::-1].transpose(2, 0, 1) for row in plane]
    if not is_rle:
        return header + b"".join(rows)
    rows = [bytes([128 + width]) + row + b"\0" for row in rows]
    starts = 512 + 8 * len(rows) + (width + 2) * np.arange(len(rows))
    return header + np.array([starts, [width + 2] * len(rows)], ">u4").tobytes() + b"".join(rows)


def make_binary_ply(order="<"):
    """Return the mesh of `PLY` in binary form, with byte order `order`."""
    header, body = PLY.split(b"end_header\n")
    rows = [list(map(float, line.split())) for line in body.splitlines()]
    vertices = [struct.pack(f"{order}3f3B", *row[:3], *map(int, row[3:])) for row in rows[:5]]
    faces = [struct.pack(f"{order}B{len(row) - 1}i", *map(int, row)) for row in rows[5:]]
    encoding = b"binary_little_endian" if order == "<" else b"binary_big_endian"
    return header.replace(b"ascii", encoding) + b"end_header\n" + b"".join(vertices + faces)


def make_binary_stl(header=b"solid, though binary", attribute_words=(0, 0)):
    """Return the mesh of `STL` in binary form, with one of `attribute_words` per facet."""
    facet_vertices = [(0, 0, 0, 1.5, 0, 0, 0, 1.25, 0), (0, 0, 0, 0, 1.25, 0, 0, 0, 2.5)]
    facets = [struct.pack("<12x9fH", *facet, word) for facet, word in zip(facet_vertices, attribute_words, strict=True)]
    return header.ljust(80) + struct.pack("<I", 2) + b"".join(facets)


def write_house(directory, obj=OBJ, mtl=MTL):
    for name, data in (("house.obj", obj), ("house.mtl", mtl), ("brick.png", encode_png())):
        (directory / name).write_bytes(data)
    return directory / "house.obj"


def list_drawables(world):
    return [drawable for node in world.walk() if isinstance(node, g3.Shape3D) for drawable in node.list_drawables()]


def gather_vertex_values(world, array="positions", size=3):
    """Return the vertex array named `array`, indexed by every primitive that has `size` vertices."""
    arrays = [
        (getattr(drawable.geometry, array), drawable.primitives.get_indices(drawable.geometry))
        for drawable in list_drawables(world)
    ]
    return np.concatenate([values[indices] for values, indices in arrays if indices.shape[1] == size])


def compute_area_vectors(triangles):
    return np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0]) / 2


def summarize_scene(world):
    """Return the geometry and appearance of each drawable as values comparable with `==`."""
    return [
        (
            {name: array.astype(np.float32).tolist() for name, array in geometry.get_vertex_arrays().items()},
            primitives.get_indices(geometry).tolist(),
            appearance.color,
            repr(appearance.material),
            [unit.texture.image.pixels.tolist() for unit in appearance.textures],
        )
        for geometry, primitives, appearance in list_drawables(world)
    ]
