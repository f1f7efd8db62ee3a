"""Synthetic M3G files, packed directly from the specification's tables, independently of Grove3D's schema."""

import struct
import zlib

import numpy as np

IDENTIFIER = b"\xabJSR184\xbb\r\n\x1a\n"
PROPERTIES = """ALPHA AMBIENT_COLOR COLOR CROP DENSITY DIFFUSE_COLOR EMISSIVE_COLOR FAR_DISTANCE FIELD_OF_VIEW INTENSITY
    MORPH_WEIGHTS NEAR_DISTANCE ORIENTATION PICKABILITY SCALE SHININESS SPECULAR_COLOR SPOT_ANGLE SPOT_EXPONENT
    TRANSLATION VISIBILITY""".split()  # noqa: SIM905
ALPHA, LUMINANCE, LUMINANCE_ALPHA, RGB, RGBA = range(96, 101)
SQUARE = [(-1, -1, 0), (1, -1, 0), (-1, 1, 0), (1, 1, 0)]


def pack(struct_format, *values):
    return struct.pack("<" + struct_format, *values)


def pack_counted(code, values):
    return pack(f"I{len(values)}{code}", len(values), *values)


def pack_section(objects, compress=False, size=None):
    payload = zlib.compress(objects) if compress else objects
    stored = pack("BII", compress, len(payload) + 13, len(objects) if size is None else size) + payload
    return stored + pack("I", zlib.adler32(stored))


def pack_chunk(type_id, body):
    return pack("BI", type_id, len(body)) + body


def pack_file(sections, version=(1, 0), authoring="", references=False, overstate=0):
    text = authoring.encode() + b"\0"
    size = 12 + 13 + 5 + 11 + len(text) + len(sections) + overstate
    return IDENTIFIER + pack_section(pack_chunk(0, pack("BBBII", *version, references, size, size) + text)) + sections


def pack_object3d(user_id=0, tracks=(), parameters=()):
    packed_parameters = b"".join(pack("I", key) + pack_counted("B", data) for key, data in parameters)
    return pack("I", user_id) + pack_counted("I", tracks) + pack("I", len(parameters)) + packed_parameters


def pack_transformable(translation=None, scale=(1, 1, 1), rotation=(0, 0, 0, 0), matrix=None, **options):
    trs = b"\0" if translation is None else pack("B10f", 1, *translation, *scale, *rotation)
    return pack_object3d(**options) + trs + (b"\0" if matrix is None else pack("B16f", 1, *np.ravel(matrix)))


def pack_node(visible=1, pickable=1, alpha=255, scope=-1, align=None, **options):
    alignment = b"\0" if align is None else pack("BBBII", 1, *align)
    return pack_transformable(**options) + pack("BBBi", visible, pickable, alpha, scope) + alignment


class M3GFileBuilder:
    """Builds an M3G file. Each `add_` method appends an object and returns its object index."""

    def __init__(self):
        self.chunks, self.reference_count = [], 0

    def add_object(self, type_id, body):
        self.chunks.append(pack_chunk(type_id, body))
        return len(self.chunks) + 1

    def to_bytes(self, compress=False, **header):
        reference_chunks, object_chunks = (
            b"".join(self.chunks[: self.reference_count]),
            b"".join(self.chunks[self.reference_count :]),
        )
        sections = (pack_section(reference_chunks) if reference_chunks else b"") + pack_section(object_chunks, compress)
        return pack_file(sections, references=bool(reference_chunks), **header)

    def add_external_reference(self, uri):
        self.reference_count += 1
        return self.add_object(255, uri.encode() + b"\0")

    def add_controller(self, speed=1, weight=1, interval=(0, 0), position=0, world_time=0, **options):
        return self.add_object(
            1, pack_object3d(**options) + pack("ffiifi", speed, weight, *interval, position, world_time)
        )

    def add_sequence(self, times, values, interpolation=176, loop=False, encoding=0, duration=None, valid=None):
        values = np.reshape(values, (len(times), -1)).astype(float)
        count, width = values.shape
        valid = valid or (0, count - 1)
        header = pack("BBB5I", interpolation, 192 + loop, encoding, duration or max(times), *valid, width, count)
        if encoding:
            low, span = values.min(axis=0), np.ptp(values, axis=0)
            header += pack(f"{2 * width}f", *low, *span)
            values = np.rint((values - low) / np.where(span, span, 1) * (256**encoding - 1)).astype(int)
        keys = (pack(f"I{width}{'fBH'[encoding]}", time, *row) for time, row in zip(times, values, strict=True))
        return self.add_object(19, pack_object3d() + header + b"".join(keys))

    def add_track(self, name, times, values, controller=None, **sequence_options):
        references = (
            self.add_sequence(times, values, **sequence_options),
            self.add_controller() if controller is None else controller,
        )
        return self.add_object(2, pack_object3d() + pack("III", *references, 256 + PROPERTIES.index(name)))

    def add_appearance(self, layer=0, compositing=0, fog=0, polygons=0, material=0, textures=(), **options):
        return self.add_object(
            3,
            pack_object3d(**options)
            + pack("b4I", layer, compositing, fog, polygons, material)
            + pack_counted("I", textures),
        )

    def add_background(self, color=(0, 0, 0, 255), image=0, modes=(32, 32), crop=(0, 0, 0, 0), **options):
        return self.add_object(4, pack_object3d(**options) + pack("4BI2B4i2B", *color, image, *modes, *crop, 1, 1))

    def add_camera(self, projection=49, lens=(2, 1, 0, 10), translation=(0, 0, 5), **options):
        return self.add_object(
            5, pack_node(translation=translation, **options) + pack(f"B{np.size(lens)}f", projection, *np.ravel(lens))
        )

    def add_compositing_mode(self, blend=68, flags=(1, 1, 1, 1), threshold=0, offset=(0, 0), **options):
        return self.add_object(6, pack_object3d(**options) + pack("6B2f", *flags, blend, threshold, *offset))

    def add_fog(self, color, *parameters, **options):
        return self.add_object(
            7, pack_object3d(**options) + pack(f"4B{len(parameters)}f", *color, 79 + len(parameters), *parameters)
        )

    def add_polygon_mode(self, cull=160, shading=165, winding=168, two_sided=0, local=0, **options):
        return self.add_object(8, pack_object3d(**options) + pack("6B", cull, shading, winding, two_sided, local, 1))

    def add_group(self, *children, **options):
        return self.add_object(9, pack_node(**options) + pack_counted("I", children))

    def add_image(self, pixel_format, width, height, pixels=None, palette=(), **options):
        content = (
            b""
            if pixels is None
            else pack_counted("B", np.ravel(palette).tolist()) + pack_counted("B", np.ravel(pixels))
        )
        return self.add_object(
            10, pack_object3d(**options) + pack("BBII", pixel_format, pixels is None, width, height) + content
        )

    def add_strips(self, indices=0, lengths=(4,), encoding=0, **options):
        code = "IBH"[encoding % 128]
        stored = pack_counted(code, indices) if encoding >= 128 else pack(code, indices)
        return self.add_object(11, pack_object3d(**options) + pack("B", encoding) + stored + pack_counted("I", lengths))

    def add_light(self, mode=129, color=(255, 255, 255), intensity=1, attenuation=(1, 0, 0), spot=(45, 0), **options):
        return self.add_object(12, pack_node(**options) + pack("3f4B3f", *attenuation, *color, mode, intensity, *spot))

    def add_material(
        self, diffuse=(204, 204, 204, 255), ambient=(51, 51, 51), emissive=(0, 0, 0), tracking=0, **options
    ):
        specular, shininess = options.pop("specular", (0, 0, 0)), options.pop("shininess", 0)
        return self.add_object(
            13, pack_object3d(**options) + pack("13BfB", *ambient, *diffuse, *emissive, *specular, shininess, tracking)
        )

    def add_mesh(self, buffer, submeshes, targets=None, skeleton=None, bones=(), **options):
        body = (
            pack_node(**options)
            + pack("II", buffer, len(submeshes))
            + b"".join(pack("II", *entry) for entry in submeshes)
        )
        if targets is not None:
            return self.add_object(
                15, body + pack("I", len(targets)) + b"".join(pack("If", *entry) for entry in targets)
            )
        if skeleton is not None:
            return self.add_object(
                16, body + pack("II", skeleton, len(bones)) + b"".join(pack("3Ii", *entry) for entry in bones)
            )
        return self.add_object(14, body)

    def add_texture(self, image, function=227, color=(0, 0, 0), wrap=(241, 241), filters=(208, 210), **options):
        return self.add_object(
            17, pack_transformable(**options) + pack("I8B", image, *color, function, *wrap, *filters)
        )

    def add_sprite(self, image, appearance, crop, scaled=1, **options):
        return self.add_object(18, pack_node(**options) + pack("IIB4i", image, appearance, scaled, *crop))

    def add_vertex_array(self, rows, size=1, deltas=False, **options):
        rows = np.array(rows)
        stored = np.diff(rows, axis=0, prepend=0) if deltas else rows
        header = pack("BBBH", size, rows.shape[1], deltas, len(rows))
        return self.add_object(20, pack_object3d(**options) + header + stored.astype(f"<i{size}").tobytes())

    def add_vertex_buffer(
        self, positions, bias=(0, 0, 0), scale=1, normals=0, colors=0, texcoords=(), color=(255,) * 4, **options
    ):
        packed_texcoords = b"".join(pack("I4f", array, *offset, factor) for array, offset, factor in texcoords)
        return self.add_object(
            21,
            pack_object3d(**options)
            + pack("4BI4f3I", *color, positions, *bias, scale, normals, colors, len(texcoords))
            + packed_texcoords,
        )

    def add_world(self, *children, camera=None, background=None, **options):
        camera = self.add_camera() if camera is None else camera
        background = self.add_background() if background is None else background
        children = (*children, camera) if camera else children
        return self.add_object(22, pack_node(**options) + pack_counted("I", children) + pack("II", camera, background))

    def add_square(self, color=(255,) * 4, colors=None, appearance=None, buffer=(), **options):
        """Add a mesh that fills the default camera's view, with texture coordinates that show a whole texture
        upright.
        """
        uv = (self.add_vertex_array([(0, 1), (1, 1), (0, 0), (1, 0)]), (0, 0, 0), 1)
        arrays = {
            "normals": self.add_vertex_array([(0, 0, 127)] * 4),
            "colors": self.add_vertex_array(colors) if colors else 0,
        }
        vertices = self.add_vertex_buffer(
            self.add_vertex_array(SQUARE), texcoords=[uv, uv], color=color, **arrays, **dict(buffer)
        )
        return self.add_mesh(vertices, [(self.add_strips(), self.add_appearance(**appearance or {}))], **options)


def build_all_types_file():
    """Return a builder with every object type except ExternalReference."""
    builder = M3GFileBuilder()
    image = builder.add_image(RGBA, 2, 2, [0, 1, 1, 0], [(255, 0, 0, 255), (0, 255, 0, 128)], user_id=3)
    translation_track = builder.add_track(
        "TRANSLATION", [0, 400, 900], [(0, 0, 0), (0.5, 0, 0), (0, 0.3, 0)], interpolation=178, encoding=2, loop=True
    )
    orientation_track = builder.add_track(
        "ORIENTATION", [0, 500, 1000], [(0, 0, 0, 1), (0, 0, 0.6, 0.8), (0, 0, 0.8, -0.6)], interpolation=179
    )
    emissive_track = builder.add_track("EMISSIVE_COLOR", [0, 1000], [(0, 0, 0), (0.4, 0.2, 0)], encoding=1)
    appearance = builder.add_appearance(
        1,
        builder.add_compositing_mode(64),
        builder.add_fog((0, 0, 90), 1, 30),
        builder.add_polygon_mode(162),
        builder.add_material(tracks=[emissive_track]),
        [builder.add_texture(image, tracks=[translation_track])],
    )
    uv, normals = (
        (builder.add_vertex_array([(0, 1), (1, 1), (0, 0), (1, 0)]), (0, 0, 0), 1),
        builder.add_vertex_array([(0, 0, 127)] * 4),
    )
    buffer = builder.add_vertex_buffer(
        builder.add_vertex_array(SQUARE, 2, True), scale=0.3, normals=normals, texcoords=[uv]
    )
    submeshes = [(builder.add_strips([0, 1, 2, 3], encoding=129), appearance)]
    weights = builder.add_track("MORPH_WEIGHTS", [0, 1000], [0, 1])
    targets = [(builder.add_vertex_buffer(builder.add_vertex_array(np.multiply(SQUARE, 2), 2)), 0.25)]
    morphing = builder.add_mesh(buffer, submeshes, targets, translation=(-0.5, 0.5, 0), tracks=[weights])
    bone = builder.add_group(translation=(0, 0.1, 0), tracks=[orientation_track])
    skinned = builder.add_mesh(
        buffer, submeshes, skeleton=builder.add_group(bone), bones=[(bone, 2, 2, 5)], translation=(0.5, -0.5, 0)
    )
    sprite = builder.add_sprite(
        image, builder.add_appearance(), (0, 0, -2, 2), translation=(0.5, 0.5, 0), scale=(0.4, 0.4, 1)
    )
    static_mesh = builder.add_mesh(
        buffer, submeshes, translation=(-0.5, -0.5, 0), parameters=[(7, b"seven")], align=(145, 144, sprite, 0)
    )
    background = builder.add_background((10, 20, 30, 255), builder.add_image(RGB, 1, 1), crop=(0, 0, 8, 8))
    builder.add_world(morphing, skinned, sprite, static_mesh, builder.add_light(), background=background)
    return builder
