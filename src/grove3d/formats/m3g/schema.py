"""The declarative schema of every M3G object type (JSR 184 file format), used for both reading and writing.

Times are in milliseconds. Where a field corresponds to an attribute of a scene object, it has the same name and
constants: the reader and the writer copy such values by name.
"""

from typing import Any

import numpy as np

from grove3d.animation.tracks import AnimationProperty
from grove3d.core import limits
from grove3d.core.errors import InvalidValueError
from grove3d.formats.m3g.fields import (
    FLOAT32_MIN_NORMAL,
    INT_MAX,
    ArrayField,
    EnumField,
    FloatField,
    IntField,
    ListField,
    M3GRecord,
    ObjectCursor,
    OptionalField,
    RecordIndices,
    ReferenceField,
    StringField,
    TupleField,
    Unorm8Field,
    make_bool_field,
    make_enum_field,
    sanitize_floats,
)

MAX_VERTEX_COUNT = 65_535
MAX_KEYFRAME_WIDTH = 1 << 16
CHANNEL_COUNTS = {"alpha": 1, "luminance": 1, "luminance_alpha": 2, "rgb": 3, "rgba": 4}
INDEX_DTYPES = ("<u4", "u1", "<u2")
"""Indexed by the low bits of `TriangleStripArray.encoding`."""
EXPLICIT_INDICES = 128
KEYFRAME_VALUE_DTYPES = ("<f4", "u1", "<u2")
"""Indexed by `KeyframeSequence.encoding`."""
TICKS_PER_SECOND = 1000
"""M3G does not specify the time unit. Every known exporter uses milliseconds."""


def _make_vector_field() -> TupleField:
    return TupleField(FloatField(), FloatField(), FloatField(), default=(0, 0, 0))


def _make_color_field(*default: float) -> TupleField:
    return TupleField(*[Unorm8Field()] * len(default), default=default)


def _make_matrix_field(**options: Any) -> ArrayField:
    return ArrayField(lambda _: ("<f4", (4, 4)), **options)


def _make_counted_array_field(dtype: str, **options: Any) -> ArrayField:
    return ArrayField(lambda _: (dtype, None), (), **options)


class Header(M3GRecord, type_id=0):
    version = TupleField(IntField("B"), IntField("B"), default=(1, 0))
    has_references = make_bool_field()
    file_size = IntField("I")
    content_size = IntField("I")
    authoring = StringField("")


class ExternalReference(M3GRecord, type_id=255):
    uri = StringField()


class Object3D(M3GRecord):
    user_id = IntField("i")
    tracks = ListField(ReferenceField("AnimationTrack", required=True))
    parameters = ListField(TupleField(IntField("i"), _make_counted_array_field("u1")))


class Transformable(Object3D):
    trs = OptionalField(TupleField(_make_vector_field(), _make_vector_field(), FloatField(), _make_vector_field()))
    """(translation, scale, angle in degrees, axis)."""
    matrix = OptionalField(_make_matrix_field())


_ALIGNMENT_TARGET = make_enum_field(144, "none origin x_axis y_axis z_axis")


class Node(Transformable):
    visible = make_bool_field(True)
    pickable = make_bool_field(True)
    alpha_factor = Unorm8Field(1.0)
    scope = IntField("i", -1)
    alignment = OptionalField(
        TupleField(_ALIGNMENT_TARGET, _ALIGNMENT_TARGET, ReferenceField("Node"), ReferenceField("Node"))
    )
    """(Z target, Y target, Z reference, Y reference)."""


class AnimationController(Object3D, type_id=1):
    speed = FloatField(1)
    weight = FloatField(1, 0)
    active_interval = TupleField(IntField("i"), IntField("i"), default=(0, 0))
    sequence_time = FloatField()
    world_time = IntField("i")


class AnimationTrack(Object3D, type_id=2):
    sequence = ReferenceField("KeyframeSequence", required=True)
    controller = ReferenceField("AnimationController")
    property = EnumField(dict(enumerate(AnimationProperty, 256)), code="I")


class Appearance(Object3D, type_id=3):
    layer = IntField("b", 0, -63, 63)
    compositing = ReferenceField("CompositingMode")
    fog = ReferenceField("Fog")
    polygon_mode = ReferenceField("PolygonMode")
    material = ReferenceField("Material")
    textures = ListField(ReferenceField("Texture2D"))


class Background(Object3D, type_id=4):
    color = _make_color_field(0, 0, 0, 0)
    image = ReferenceField("Image2D")
    repeat_x = EnumField({32: False, 33: True}, False)
    repeat_y = EnumField({32: False, 33: True}, False)
    crop = TupleField(IntField("i"), IntField("i"), IntField("i", low=0), IntField("i", low=0), default=(0, 0, 0, 0))
    clear_depth = make_bool_field(True)
    clear_color = make_bool_field(True)


class Camera(Node, type_id=5):
    projection = make_enum_field(48, "generic orthographic perspective")
    projection_matrix = _make_matrix_field(when=lambda camera: camera.projection == "generic")
    lens = TupleField(
        FloatField(low=FLOAT32_MIN_NORMAL),
        FloatField(low=FLOAT32_MIN_NORMAL),
        FloatField(),
        FloatField(),
        when=lambda camera: camera.projection != "generic",
    )
    """(vertical field of view in degrees or orthographic height, aspect ratio, near, far)."""


class CompositingMode(Object3D, type_id=6):
    depth_test = make_bool_field(True)
    depth_write = make_bool_field(True)
    color_write = make_bool_field(True)
    alpha_write = make_bool_field(True)
    blend = make_enum_field(64, "alpha alpha_add modulate modulate_x2 replace", "replace")
    alpha_threshold = Unorm8Field(0.0)
    polygon_offset_factor = FloatField()
    polygon_offset_units = FloatField()


class Fog(Object3D, type_id=7):
    color = _make_color_field(0, 0, 0)
    mode = make_enum_field(80, "exponential linear")
    density = FloatField(1, 0, when=lambda fog: fog.mode == "exponential")
    near = FloatField(0, when=lambda fog: fog.mode == "linear")
    far = FloatField(1, when=lambda fog: fog.mode == "linear")


class PolygonMode(Object3D, type_id=8):
    cull = make_enum_field(160, "back front none", "back")
    shading = make_enum_field(164, "flat gouraud", "gouraud")
    winding = make_enum_field(168, "ccw cw", "ccw")
    two_sided_lighting = make_bool_field()
    local_viewer = make_bool_field()
    perspective_correction = make_bool_field()


class Group(Node, type_id=9):
    children = ListField(ReferenceField("Node", required=True))


class Image2D(Object3D, type_id=10):
    format = make_enum_field(96, " ".join(CHANNEL_COUNTS))
    mutable = make_bool_field()
    width = IntField("I", 1, 1, limits.IMAGE_SIDE)
    height = IntField("I", 1, 1, limits.IMAGE_SIDE)
    palette = _make_counted_array_field("u1", when=lambda image: not image.mutable)
    pixels = _make_counted_array_field("u1", when=lambda image: not image.mutable)


class TriangleStripArray(Object3D, type_id=11):
    encoding = EnumField(
        {code: code for code in (0, 1, 2, EXPLICIT_INDICES, EXPLICIT_INDICES + 1, EXPLICIT_INDICES + 2)},
        EXPLICIT_INDICES + 2,
    )
    indices = ArrayField(
        lambda strips: (INDEX_DTYPES[strips.encoding % EXPLICIT_INDICES], None if strips.encoding > 2 else (1,))
    )
    """All indices if `encoding` is explicit, otherwise the first of a consecutive range."""
    lengths = _make_counted_array_field("<u4")


class Light(Node, type_id=12):
    attenuation = TupleField(*[FloatField(low=0)] * 3, default=(1, 0, 0))
    color = _make_color_field(1, 1, 1)
    mode = make_enum_field(128, "ambient directional omni spot")
    intensity = FloatField(1)
    angle = FloatField(45, 0, 90)
    exponent = FloatField(0, 0, 128)


class Material(Object3D, type_id=13):
    ambient = _make_color_field(0.2, 0.2, 0.2)
    diffuse = _make_color_field(0.8, 0.8, 0.8, 1)
    emissive = _make_color_field(0, 0, 0)
    specular = _make_color_field(0, 0, 0)
    shininess = FloatField(0, 0, 128)
    tracks_vertex_colors = make_bool_field()


class Mesh(Node, type_id=14):
    vertices = ReferenceField("VertexBuffer", required=True)
    submeshes = ListField(
        TupleField(ReferenceField("TriangleStripArray", required=True), ReferenceField("Appearance")), min_count=1
    )


class MorphingMesh(Mesh, type_id=15):
    targets = ListField(TupleField(ReferenceField("VertexBuffer", required=True), FloatField()))
    """(vertex buffer, weight) of each morph target."""


class SkinnedMesh(Mesh, type_id=16):
    skeleton = ReferenceField("Group", required=True)
    bones = ListField(
        TupleField(
            ReferenceField("Node", required=True),
            IntField("I", high=MAX_VERTEX_COUNT),
            IntField("I", 1, 1),
            IntField("i", 1, 1),
        )
    )
    """(node, first vertex, vertex count, weight) of each bone influence."""


class Texture2D(Transformable, type_id=17):
    image = ReferenceField("Image2D", required=True)
    blend_color = _make_color_field(0, 0, 0)
    mode = make_enum_field(224, "add blend decal modulate replace", "modulate")
    wrap = TupleField(*[make_enum_field(240, "clamp repeat")] * 2, default=("repeat", "repeat"))
    mipmap_filter: EnumField[str | None] = EnumField({208: None, 209: "linear", 210: "nearest"})
    filter = make_enum_field(209, "linear nearest", "nearest")


class Sprite3D(Node, type_id=18):
    image = ReferenceField("Image2D", required=True)
    appearance = ReferenceField("Appearance")
    scaled = make_bool_field(True)
    crop = TupleField(*[IntField("i")] * 4)


class _KeyframesField(ArrayField):
    """A structured array with the time and value of each keyframe."""

    def __init__(self) -> None:
        super().__init__(lambda keys: (make_keyframe_dtype(keys.encoding, keys.width), (keys.count,)))

    def read(self, cursor: ObjectCursor, record: Any) -> Any:
        cursor.require_bytes(record.width)
        keys = super().read(cursor, record)
        if not np.isfinite(keys["value"]).all() or keys["time"].min() < 0:
            raise InvalidValueError("contain a negative time, a NaN or an infinity")
        return keys

    def write(self, value: Any, record: Any, record_indices: RecordIndices) -> bytes:
        keys = np.zeros(record.count, make_keyframe_dtype(record.encoding, record.width))
        keys["time"], keys["value"] = value["time"], sanitize_floats(value["value"])
        return super().write(keys, record, record_indices)


def make_keyframe_dtype(encoding: int, width: int) -> np.dtype[Any]:
    return np.dtype([("time", "<i4"), ("value", KEYFRAME_VALUE_DTYPES[encoding], (width,))])


class KeyframeSequence(Object3D, type_id=19):
    interpolation = make_enum_field(176, "linear slerp spline squad step")
    loop = EnumField({192: False, 193: True}, False)
    encoding = IntField("B", 0, 0, 2)
    duration = IntField("I", 1, 0, INT_MAX)
    valid_range = TupleField(IntField("I"), IntField("I"))
    width = IntField("I", 1, 1, MAX_KEYFRAME_WIDTH)
    count = IntField("I", 1, 1)
    bias_and_scale = ArrayField(lambda keys: ("<f4", (2, keys.width)), when=lambda keys: keys.encoding)
    keys = _KeyframesField()


class VertexArray(Object3D, type_id=20):
    size = IntField("B", 2, 1, 2)
    width = IntField("B", 3, 2, 4)
    is_delta_encoded = make_bool_field()
    count = IntField("H", 1, 1)
    components = ArrayField(lambda array: (f"<i{array.size}", (array.count, array.width)))


def _make_scaled_array_field(**options: Any) -> TupleField:
    """Return a field of (vertex array, bias, scale)."""
    return TupleField(ReferenceField("VertexArray"), _make_vector_field(), FloatField(), **options)


class VertexBuffer(Object3D, type_id=21):
    color = _make_color_field(1, 1, 1, 1)
    positions = _make_scaled_array_field(default=(None, (0, 0, 0), 1))
    normals = ReferenceField("VertexArray")
    colors = ReferenceField("VertexArray")
    texcoords = ListField(_make_scaled_array_field())


def get_array_role(key: str | int) -> str:
    """Return the `merged_ids` key of a vertex array: the field name `key`, or "texcoordsN" for texture unit index N."""
    return key if isinstance(key, str) else f"texcoords{key}"


class World(Group, type_id=22):
    active_camera = ReferenceField("Camera")
    background = ReferenceField("Background")
