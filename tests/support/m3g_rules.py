"""An M3G validator, independent of the reader: it checks the rules that Nokia's loader and renderer enforce."""

import struct
import zlib
from collections import Counter
from types import SimpleNamespace

import numpy as np

from support.m3g_files import IDENTIFIER, PROPERTIES

CONTROLLER, TRACK, APPEARANCE, BACKGROUND, CAMERA, COMPOSITING, FOG, POLYGONS, GROUP, IMAGE, STRIPS = range(1, 12)
LIGHT, MATERIAL, MESH, MORPHING, SKINNED, TEXTURE, SPRITE, SEQUENCE, ARRAY, BUFFER, WORLD = range(12, 23)
NODES = CAMERA, GROUP, LIGHT, MESH, MORPHING, SKINNED, SPRITE, WORLD
MAX_TEXTURE_UNITS = 2

TYPES_BY_PROPERTY = {
    "ALPHA": (*NODES, BACKGROUND, MATERIAL, BUFFER),
    "COLOR": (BACKGROUND, FOG, LIGHT, TEXTURE, BUFFER),
    "CROP": (BACKGROUND, SPRITE),
    "DENSITY": (FOG,),
    "FIELD_OF_VIEW": (CAMERA,),
    "MORPH_WEIGHTS": (MORPHING,),
    **dict.fromkeys(["FAR_DISTANCE", "NEAR_DISTANCE"], (CAMERA, FOG)),
    **dict.fromkeys(["INTENSITY", "SPOT_ANGLE", "SPOT_EXPONENT"], (LIGHT,)),
    **dict.fromkeys(["PICKABILITY", "VISIBILITY"], NODES),
    **dict.fromkeys(["TRANSLATION", "ORIENTATION", "SCALE"], (*NODES, TEXTURE)),
}
COMPONENT_COUNTS = {
    "CROP": (2, 4),
    "ORIENTATION": (4,),
    "SCALE": (1, 3),
    "TRANSLATION": (3,),
    "MORPH_WEIGHTS": range(1, 1 << 16),
}


def is_in_subtree(node, ancestor):
    while node is not None and node is not ancestor:
        node = node.parent
    return node is ancestor


def assert_valid_floats(floats):
    bits = np.asarray(floats).view("<u4")
    exponent = bits >> 23 & 255
    assert ((bits == 0) | ((exponent > 0) & (exponent < 255))).all(), "NaN, infinity, denormal or negative zero"


class M3GValidator:
    """Has one `read_` method for each object type, which validates the object and stores its fields in
    `self.current`.
    """

    def __init__(self, texture_size):
        self.objects, self.texture_size = [None], texture_size

    def read_array(self, dtype, count):
        values = np.frombuffer(self.body, dtype, count, self.offset)
        self.offset += values.nbytes
        return values

    def read_int(self, dtype="<u4", low=-(2**31), high=2**31 - 1):
        value = int(self.read_array(dtype, 1)[0])
        assert low <= value <= high, f"{value} is outside {low} to {high}"
        return value

    def read_byte(self, low=0, high=255):
        return self.read_int("u1", low, high)

    def read_flags(self, count=1):
        return [self.read_byte(0, 1) for _ in range(count)][-1]

    def read_floats(self, count, low=-np.inf, high=np.inf):
        assert_valid_floats(values := self.read_array("<f4", count))
        assert ((low <= values) & (values <= high)).all(), f"{values} is outside {low} to {high}"
        return values

    def read_reference(self, *type_ids, required=False):
        target = self.objects[self.read_int(low=2 if required else 0, high=len(self.objects) - 1)]
        assert target is None or target.type_id in type_ids, "a reference of the wrong class"
        return target

    def read_object3d(self):
        self.read_int("<i4")
        tracks = [self.read_reference(TRACK, required=True) for _ in range(self.read_int())]
        assert len(set(map(id, tracks))) == len(tracks), "duplicate track"
        assert all(self.current.type_id in TYPES_BY_PROPERTY.get(track.name, (MATERIAL,)) for track in tracks), (
            "invalid property"
        )
        assert len({(track.name, track.width) for track in tracks}) == len({track.name for track in tracks})
        keys = [(self.read_int("<i4"), self.read_array("u1", self.read_int()))[0] for _ in range(self.read_int())]
        assert len(set(keys)) == len(keys), "duplicate user parameter id"

    def read_transformable(self):
        self.read_object3d()
        if self.read_flags():
            angle, *axis = self.read_floats(10)[6:]
            assert not angle or any(axis), "an angle without an axis"
        if self.read_flags():
            assert self.read_floats(16)[12:].tolist() == [0, 0, 0, 1] or self.current.type_id == TEXTURE

    def read_node(self):
        self.read_transformable()
        self.read_flags(2), self.read_byte(), self.read_int("<i4")
        if self.read_flags():
            z, y, z_node, y_node = (
                self.read_byte(144, 148),
                self.read_byte(144, 148),
                self.read_reference(*NODES),
                self.read_reference(*NODES),
            )
            assert z_node is not y_node or z != y or z == 144, "both axes aligned to one target"

    def read_child(self, *type_ids):
        child = self.read_reference(*type_ids, required=True)
        assert child.parent is None and child.type_id != WORLD, "a second parent, or a World as a child"
        child.parent = self.current
        return child

    def read_header(self):
        assert len(self.objects) == 1 and (self.read_byte(), self.read_byte()) == (1, 0) and not self.read_flags()
        self.current.sizes = self.read_int(), self.read_int()
        authoring = self.read_array("u1", len(self.body) - self.offset).tobytes().decode()
        assert authoring.index("\0") == len(authoring) - 1

    def read_controller(self):
        self.read_object3d(), self.read_floats(1), self.read_floats(1, 0)
        assert self.read_int("<i4") <= self.read_int("<i4")
        self.read_floats(1), self.read_int("<i4")

    def read_track(self):
        self.read_object3d()
        self.current.width = self.read_reference(SEQUENCE, required=True).width
        self.read_reference(CONTROLLER)
        self.current.name = name = PROPERTIES[self.read_int(low=256, high=276) - 256]
        assert self.current.width in COMPONENT_COUNTS.get(name, (3,) if "COLOR" in name else (1,))

    def read_appearance(self):
        (
            self.read_object3d(),
            self.read_int("i1", -63, 63),
            self.read_reference(COMPOSITING),
            self.read_reference(FOG),
            self.read_reference(POLYGONS),
        )
        self.current.material = self.read_reference(MATERIAL)
        self.current.textures = [self.read_reference(TEXTURE) for _ in range(self.read_int(high=MAX_TEXTURE_UNITS))]

    def read_background(self):
        self.read_object3d(), self.read_array("u1", 4)
        assert (image := self.read_reference(IMAGE)) is None or image.format in (99, 100)
        (
            self.read_byte(32, 33),
            self.read_byte(32, 33),
            self.read_array("<i4", 2),
            self.read_int(),
            self.read_int(),
            self.read_flags(2),
        )

    def read_camera(self):
        self.read_node()
        if (projection := self.read_byte(48, 50)) == 48:
            self.read_floats(16)
            return
        fovy_or_height, aspect, near, far = self.read_floats(4)
        assert min(fovy_or_height, aspect) > 0 and (projection == 49 or (fovy_or_height < 180 and min(near, far) > 0))

    def read_compositing_mode(self):
        self.read_object3d(), self.read_flags(4), self.read_byte(64, 68), self.read_byte(), self.read_floats(2)

    def read_fog(self):
        self.read_object3d(), self.read_array("u1", 3)
        self.read_floats(1, 0) if self.read_byte(80, 81) == 80 else self.read_floats(2)

    def read_polygon_mode(self):
        (
            self.read_object3d(),
            self.read_byte(160, 162),
            self.read_byte(164, 165),
            self.read_byte(168, 169),
            self.read_flags(3),
        )

    def read_group(self):
        self.read_node()
        for _ in range(self.read_int()):
            self.read_child(*NODES)

    def read_image(self):
        self.read_object3d()
        self.current.format, mutable = self.read_byte(96, 100), self.read_flags()
        self.current.size = width, height = self.read_int(low=1), self.read_int(low=1)
        if not mutable:
            palette, pixels = self.read_array("u1", self.read_int()), self.read_array("u1", self.read_int())
            channels = (1, 1, 2, 3, 4)[self.current.format - 96]
            assert len(palette) % channels == 0 and len(palette) <= 256 * channels
            assert len(pixels) == width * height * (1 if len(palette) else channels)

    def read_strips(self):
        self.read_object3d()
        encoding = self.read_byte()
        assert encoding in (0, 1, 2, 128, 129, 130)
        indices = self.read_array(("<u4", "u1", "<u2")[encoding % 128], self.read_int() if encoding > 2 else 1)
        lengths = self.read_array("<u4", self.read_int(low=1))
        assert lengths.min() >= 3 and (encoding <= 2 or lengths.sum() <= len(indices))
        self.current.max_index = int(indices.max()) + (0 if encoding > 2 else int(lengths.sum()) - 1)
        assert self.current.max_index < 65535

    def read_light(self):
        self.read_node()
        assert self.read_floats(3, 0).any()
        (
            self.read_array("u1", 3),
            self.read_byte(128, 131),
            self.read_floats(1),
            self.read_floats(1, 0, 90),
            self.read_floats(1, 0, 128),
        )

    def read_material(self):
        self.read_object3d(), self.read_array("u1", 13), self.read_floats(1, 0, 128), self.read_flags()

    def read_mesh(self):
        self.read_node()
        self.current.buffer = buffer = self.read_reference(BUFFER, required=True)
        for _ in range(self.read_int(low=1)):
            strips, appearance = self.read_reference(STRIPS, required=True), self.read_reference(APPEARANCE)
            assert strips.max_index < buffer.arrays["positions"].count
            if appearance is not None:
                assert appearance.material is None or "normals" in buffer.arrays, "lighting without normals"
                assert all(unit in buffer.arrays for unit, texture in enumerate(appearance.textures) if texture)

    def read_morphing_mesh(self):
        self.read_mesh()
        targets = [
            (self.read_reference(BUFFER, required=True), self.read_floats(1))[0] for _ in range(self.read_int(low=1))
        ]
        for target in targets:
            assert target.arrays.keys() == targets[0].arrays.keys()
            assert all(array.layout == self.current.buffer.arrays[key].layout for key, array in target.arrays.items())

    def read_skinned_mesh(self):
        self.read_mesh()
        self.read_child(GROUP)
        weight_sums = np.zeros(self.current.buffer.arrays["positions"].count, int)
        for _ in range(self.read_int()):
            bone = self.read_reference(*NODES, required=True)
            assert is_in_subtree(bone, self.current), "a bone outside the skeleton"
            first_vertex, vertex_count = self.read_int(), self.read_int(low=1)
            assert first_vertex + vertex_count <= len(weight_sums)
            weight_sums[first_vertex : first_vertex + vertex_count] += self.read_int(low=1)
        assert set(weight_sums.tolist()) <= {0, 128}, "weights that 7 fractional bits cannot represent"

    def read_texture(self):
        self.read_transformable()
        assert all(
            side.bit_count() == 1 and side <= self.texture_size
            for side in self.read_reference(IMAGE, required=True).size
        )
        self.read_array("u1", 3), self.read_byte(224, 228), self.read_byte(240, 241), self.read_byte(240, 241)
        self.read_byte(208, 210), self.read_byte(209, 210)

    def read_sprite(self):
        self.read_node(), self.read_reference(IMAGE, required=True), self.read_reference(APPEARANCE)
        is_scaled, crop = self.read_flags(), self.read_array("<i4", 4)
        assert not is_scaled or abs(crop[2:]).max() <= self.texture_size

    def read_sequence(self):
        self.read_object3d()
        interpolation, _, encoding, duration = (
            self.read_byte(176, 180),
            self.read_byte(192, 193),
            self.read_byte(0, 2),
            self.read_int(low=1),
        )
        first, last, self.current.width, count = (
            self.read_int(),
            self.read_int(),
            self.read_int(low=1),
            self.read_int(low=1),
        )
        assert max(first, last) < count and (interpolation not in (177, 179) or self.current.width == 4)
        self.read_floats(2 * self.current.width * bool(encoding))
        keys = self.read_array(
            [("time", "<i4"), ("value", ("<f4", "u1", "<u2")[encoding], (self.current.width,))], count
        )
        if not encoding:
            assert_valid_floats(keys["value"].copy())
        times = np.roll(keys["time"], -first)[: (last - first) % count + 1]
        assert keys["time"].min() >= 0 and (np.diff(times) >= 0).all() and times[-1] <= duration

    def read_vertex_array(self):
        self.read_object3d()
        size, width, _, self.current.count = (
            self.read_byte(1, 2),
            self.read_byte(2, 4),
            self.read_flags(),
            self.read_int("<u2", 1),
        )
        self.current.layout = size, width, self.current.count
        self.read_array("u1", size * width * self.current.count)

    def read_vertex_buffer(self):
        self.read_object3d(), self.read_array("u1", 4)
        arrays = {"positions": self.read_reference(ARRAY)}
        self.read_floats(4)
        arrays.update(normals=self.read_reference(ARRAY), colors=self.read_reference(ARRAY))
        for unit in range(self.read_int(high=MAX_TEXTURE_UNITS)):
            arrays[unit] = self.read_reference(ARRAY, required=True)
            assert not self.read_floats(4)[2] or arrays[unit].layout[1] == 3, (
                "non-zero third bias for 2D texture coordinates"
            )
        self.current.arrays = arrays = {key: array for key, array in arrays.items() if array is not None}
        assert len({array.count for array in arrays.values()}) <= 1
        for key, array in arrays.items():
            assert array.layout[1] in {"positions": (3,), "normals": (3,), "colors": (3, 4)}.get(key, (2, 3))
            assert key != "colors" or array.layout[0] == 1

    def read_world(self):
        self.read_group()
        assert (camera := self.read_reference(CAMERA)) is None or is_in_subtree(camera, self.current), (
            "a camera outside its world"
        )
        self.read_reference(BACKGROUND)

    def read_object(self, type_id, body):
        methods = (
            *(
                self.read_header,
                self.read_controller,
                self.read_track,
                self.read_appearance,
                self.read_background,
                self.read_camera,
            ),
            *(
                self.read_compositing_mode,
                self.read_fog,
                self.read_polygon_mode,
                self.read_group,
                self.read_image,
                self.read_strips,
                self.read_light,
            ),
            *(
                self.read_material,
                self.read_mesh,
                self.read_morphing_mesh,
                self.read_skinned_mesh,
                self.read_texture,
                self.read_sprite,
                self.read_sequence,
            ),
            *(self.read_vertex_array, self.read_vertex_buffer, self.read_world),
        )
        self.body, self.offset, self.current = body, 0, SimpleNamespace(type_id=type_id, parent=None)
        methods[type_id]()
        assert self.offset == len(body), "trailing bytes"
        self.objects.append(self.current)


def validate_file(data, texture_size=1024):
    """Assert that the self-contained file `data` obeys every rule. Return the object counts by type id."""
    assert data.startswith(IDENTIFIER)
    validator, offset = M3GValidator(texture_size), len(IDENTIFIER)
    while offset < len(data):
        scheme, length, size = struct.unpack_from("<BII", data, offset)
        assert (
            struct.pack("<I", zlib.adler32(data[offset : offset + length - 4]))
            == data[offset + length - 4 : offset + length]
        )
        stored, is_first_section, start = data[offset + 9 : offset + length - 4], offset == len(IDENTIFIER), 0
        assert scheme <= (not is_first_section)
        objects = zlib.decompress(stored) if scheme else stored
        assert len(objects) == size
        while start < size:
            type_id, body_size = struct.unpack_from("<BI", objects, start)
            assert (type_id == 0) == is_first_section and start + 5 + body_size <= size
            validator.read_object(type_id, objects[start + 5 : start + 5 + body_size])
            start += 5 + body_size
        offset += length
    assert validator.objects[1].sizes == (len(data), len(data))
    return Counter(record.type_id for record in validator.objects[2:])
