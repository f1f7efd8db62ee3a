"""msgspec structs for the parts of glTF 2.0 and its extensions that Grove3D supports. Other members are ignored.

Field names become JSON keys, converted to camelCase.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import numpy as np
from msgspec import Meta, Raw, Struct, defstruct, field

from grove3d.core.errors import InvalidValueError
from grove3d.formats.gltf.material_extensions import MATERIAL_EXTENSIONS, is_color
from grove3d.shading.modes import Filter, Wrap

T = TypeVar("T")
Index = Annotated[int, Meta(ge=0)]
Float2 = tuple[float, float]
Float3 = tuple[float, float, float]
Float4 = tuple[float, float, float, float]

ABSENT = Raw()
"""The value of a Raw field that is not in the JSON. The encoder omits it by identity."""

LIGHTS = "KHR_lights_punctual"
UNLIT = "KHR_materials_unlit"
EMISSIVE_STRENGTH = "KHR_materials_emissive_strength"
SPECULAR_GLOSSINESS = "KHR_materials_pbrSpecularGlossiness"
TEXTURE_TRANSFORM = "KHR_texture_transform"
QUANTIZATION = "KHR_mesh_quantization"
DRACO = "KHR_draco_mesh_compression"
INSTANCING = "EXT_mesh_gpu_instancing"
WEBP = "EXT_texture_webp"
XMP = "KHR_xmp_json_ld"
VARIANTS = "KHR_materials_variants"
VISIBILITY = "KHR_node_visibility"
ANIMATION_POINTER = "KHR_animation_pointer"
LOSSLESS = "GROVE3D_scene"
SUPPORTED_EXTENSIONS = (
    *(LIGHTS, UNLIT, EMISSIVE_STRENGTH, SPECULAR_GLOSSINESS, *MATERIAL_EXTENSIONS, TEXTURE_TRANSFORM),
    *(QUANTIZATION, DRACO, INSTANCING, WEBP, XMP, VARIANTS, VISIBILITY, ANIMATION_POINTER, LOSSLESS),
)
VISIBLE_PATH = f"extensions/{VISIBILITY}/visible"
"""The JSON path from a node to its visibility flag."""
TRANSFORM_PATH = f"extensions/{TEXTURE_TRANSFORM}"
"""The JSON path from a textureInfo to its transform."""

COMPONENT_DTYPES = {
    code: np.dtype(name) for code, name in {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4"}.items()
} | {5124: np.dtype("<i4"), 5126: np.dtype("<f4")}
COMPONENT_TYPES = {dtype: code for code, dtype in COMPONENT_DTYPES.items()}
TYPE_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}
ARRAY_BUFFER, ELEMENT_ARRAY_BUFFER = 34962, 34963
POINTS, LINES, LINE_LOOP, LINE_STRIP, TRIANGLES, TRIANGLE_STRIP, TRIANGLE_FAN = range(7)
WRAP_MODES = {10497: Wrap.REPEAT, 33071: Wrap.CLAMP, 33648: Wrap.MIRROR}
FILTERS: dict[int, tuple[Filter, Filter | None]] = {
    9728: (Filter.NEAREST, None),
    9729: (Filter.LINEAR, None),
    9984: (Filter.NEAREST, Filter.NEAREST),
    9985: (Filter.LINEAR, Filter.NEAREST),
    9986: (Filter.NEAREST, Filter.LINEAR),
    9987: (Filter.LINEAR, Filter.LINEAR),
}
"""OpenGL filter constants, mapped to the texel filter and the mipmap filter."""
ATTRIBUTE_BY_PATH = {"translation": "translation", "rotation": "orientation", "scale": "scale", "weights": "weights"}
"""The node attribute that each animation channel path drives."""


def get_item(items: Sequence[T], index: int, label: str) -> T:
    """Return `items[index]`, or raise InvalidValueError naming `label` if `index` is out of range."""
    if not 0 <= index < len(items):
        raise InvalidValueError(f"there is no {label} {index}; the file has {len(items)}")
    return items[index]


def append_item(items: list[T], item: T) -> int:
    """Append `item` to `items` and return its index."""
    items.append(item)
    return len(items) - 1


def find_member(struct: Any, path: str) -> Any:
    """Return the value at the slash-separated JSON `path` below `struct`, or None if it is absent."""
    for key in path.split("/"):
        if struct is None:
            break
        struct = getattr(struct, struct.__struct_fields__[struct.__struct_encode_fields__.index(key)])
    return struct


class GltfStruct(Struct, rename="camel", omit_defaults=True):
    pass


class Property(GltfStruct, kw_only=True):
    """A glTF object, which may have `extras`. They stay JSON text, so that any value is written back exactly."""

    extras: Raw = ABSENT


class Metadata(GltfStruct):
    """One value of `SceneObject.gltf_metadata`: the members of a glTF object that no attribute holds."""

    name: str = ""
    extras: Raw = ABSENT
    xmp: Raw = ABSENT
    """The KHR_xmp_json_ld packet that the object refers to."""
    index: Index | None = None
    """The index of a camera, of a mesh or of the default scene in its file."""
    aspect_ratio: Annotated[float, Meta(gt=0)] | None = None
    semantic: str = ""
    """The glTF name of a vertex attribute, if it is not an underscore followed by the name in Geometry.attributes."""
    component_type: int | None = None
    """The integer type of a vertex attribute."""
    required: bool | None = None
    """For a role that names an extension, whether the file lists it in extensionsRequired."""


class XmpReference(GltfStruct):
    packet: Index


class XmpPackets(GltfStruct):
    packets: list[Raw]


class XmpExtensions(GltfStruct, kw_only=True):
    xmp: Raw = field(default=ABSENT, name=XMP)


class Asset(Property):
    version: str | float
    min_version: str | None = None
    generator: str | None = None
    copyright: Any = None
    extensions: XmpExtensions | None = None


class Header(Property):
    """The members that are checked before the rest of the document is decoded."""

    asset: Asset
    extensions_required: list[str] = []


class Buffer(Property):
    byte_length: Index
    uri: str | None = None
    name: Any = None


class BufferView(Property):
    buffer: Index
    byte_length: Index
    byte_offset: Index = 0
    byte_stride: Annotated[int, Meta(ge=0, le=1 << 16)] = 0
    target: int | None = None
    name: Any = None


class SparseArray(Property):
    buffer_view: Index
    byte_offset: Index = 0
    component_type: int = 0


class Sparse(Property):
    count: Index
    indices: SparseArray
    values: SparseArray


class Accessor(Property):
    component_type: int
    count: Index
    type: str
    buffer_view: Index | None = None
    byte_offset: Index = 0
    normalized: bool = False
    sparse: Sparse | None = None
    min: list[Any] | None = None
    max: list[Any] | None = None
    name: Any = None


class Image(Property):
    uri: str | None = None
    buffer_view: Index | None = None
    mime_type: str | None = None
    name: str = ""
    extensions: XmpExtensions | None = None


class Sampler(Property):
    mag_filter: int | None = None
    min_filter: int | None = None
    wrap_s: int = 10497
    wrap_t: int = 10497
    name: str | None = None


class WebpSource(Property):
    source: Index


class TextureExtensions(GltfStruct):
    webp: WebpSource | None = field(default=None, name=WEBP)


class Texture(Property):
    source: Index | None = None
    sampler: Index | None = None
    name: str = ""
    extensions: TextureExtensions | None = None


class TextureTransform(Property):
    offset: Float2 = (0, 0)
    rotation: float = 0
    scale: Float2 = (1, 1)
    tex_coord: Index | None = None


class TextureInfoExtensions(GltfStruct):
    transform: TextureTransform | None = field(default=None, name=TEXTURE_TRANSFORM)


class TextureInfo(Property):
    """glTF's textureInfo, merged with normalTextureInfo and occlusionTextureInfo."""

    index: Index
    tex_coord: Index = 0
    scale: float | None = None
    strength: float | None = None
    extensions: TextureInfoExtensions | None = None


class MetallicRoughness(Property):
    base_color_factor: Float4 = (1, 1, 1, 1)
    base_color_texture: TextureInfo | None = None
    metallic_factor: float = 1
    roughness_factor: float = 1
    metallic_roughness_texture: TextureInfo | None = None


class SpecularGlossiness(Property):
    diffuse_factor: Float4 = (1, 1, 1, 1)
    diffuse_texture: TextureInfo | None = None
    specular_factor: Float3 = (1, 1, 1)
    glossiness_factor: float = 1
    specular_glossiness_texture: TextureInfo | None = None


class EmissiveStrength(Property):
    emissive_strength: float = 1


def _define_extension_struct(extension: str) -> type[Struct]:
    """Define the struct of a material extension. Its fields have the names of attributes, and are None if absent."""
    fields = []
    for member, attribute_name in MATERIAL_EXTENSIONS[extension].items():
        field_type: Any = TextureInfo if member.endswith("Texture") else Float3 if is_color(attribute_name) else float
        fields.append((attribute_name, field_type | None, field(default=None, name=member)))
    return defstruct(extension, fields, bases=(Property,))


MATERIAL_EXTENSION_STRUCTS = {extension: _define_extension_struct(extension) for extension in MATERIAL_EXTENSIONS}
if TYPE_CHECKING:
    _GeneratedMaterialExtensions = XmpExtensions
else:
    _GeneratedMaterialExtensions = defstruct(
        "_GeneratedMaterialExtensions",
        [(name, struct | None, field(default=None, name=name)) for name, struct in MATERIAL_EXTENSION_STRUCTS.items()],
        bases=(XmpExtensions,),
        kw_only=True,
    )


class MaterialExtensions(_GeneratedMaterialExtensions):
    """Also has a field for each key of MATERIAL_EXTENSIONS."""

    unlit: Property | None = field(default=None, name=UNLIT)
    emissive: EmissiveStrength | None = field(default=None, name=EMISSIVE_STRENGTH)
    specular_glossiness: SpecularGlossiness | None = field(default=None, name=SPECULAR_GLOSSINESS)


class Material(Property):
    name: str = ""
    pbr_metallic_roughness: MetallicRoughness | None = None
    normal_texture: TextureInfo | None = None
    occlusion_texture: TextureInfo | None = None
    emissive_texture: TextureInfo | None = None
    emissive_factor: Float3 | None = None
    alpha_mode: Literal["OPAQUE", "MASK", "BLEND"] = "OPAQUE"
    alpha_cutoff: float | None = None
    double_sided: bool = False
    extensions: MaterialExtensions | None = None


class Draco(Property):
    buffer_view: Index
    attributes: dict[str, Index]


class Variant(Property):
    name: str = ""


class Variants(Property):
    variants: list[Variant] = []


class VariantMapping(Property):
    material: Index
    variants: list[Index]


class VariantMappings(Property):
    mappings: list[VariantMapping] = []


class PrimitiveExtensions(GltfStruct):
    draco: Draco | None = field(default=None, name=DRACO)
    variants: VariantMappings | None = field(default=None, name=VARIANTS)


class Primitive(Property):
    attributes: dict[str, Index]
    indices: Index | None = None
    material: Index | None = None
    mode: Annotated[int, Meta(ge=POINTS, le=TRIANGLE_FAN)] = TRIANGLES
    targets: list[dict[str, Index]] = []
    extensions: PrimitiveExtensions | None = None


class Mesh(Property):
    primitives: list[Primitive] = []
    weights: list[float] = []
    name: str = ""
    extensions: XmpExtensions | None = None


class Perspective(Property):
    yfov: float
    znear: float
    zfar: float | None = None
    aspect_ratio: float | None = None


class Orthographic(Property):
    xmag: float
    ymag: float
    znear: float
    zfar: float


class Camera(Property):
    type: Literal["perspective", "orthographic"]
    perspective: Perspective | None = None
    orthographic: Orthographic | None = None
    name: str = ""


class Spot(Property):
    inner_cone_angle: float = 0
    outer_cone_angle: float = np.pi / 4


class Light(Property):
    type: Literal["directional", "point", "spot"]
    color: Float3 = (1, 1, 1)
    intensity: float = 1
    range: float | None = None
    spot: Spot | None = None
    name: str = ""


class Lights(Property):
    lights: list[Light] = []


class LightReference(Property):
    light: Index


class Instancing(Property):
    attributes: dict[str, Index]


class Visibility(Property):
    visible: bool = True


class NodeExtensions(XmpExtensions):
    visibility: Visibility | None = field(default=None, name=VISIBILITY)
    light: LightReference | None = field(default=None, name=LIGHTS)
    instancing: Instancing | None = field(default=None, name=INSTANCING)


class Node(Property):
    name: str = ""
    children: list[Index] = []
    matrix: Annotated[list[float], Meta(min_length=16, max_length=16)] | None = None
    translation: Float3 | None = None
    rotation: Float4 | None = None
    scale: Float3 | None = None
    mesh: Index | None = None
    skin: Index | None = None
    camera: Index | None = None
    weights: list[float] = []
    extensions: NodeExtensions | None = None


class Skin(Property):
    joints: list[Index]
    inverse_bind_matrices: Index | None = None
    skeleton: int | None = None
    name: str | None = None


class Scene(Property):
    nodes: list[Index] = []
    name: str = ""
    extensions: XmpExtensions | None = None


class AnimationPointer(Property):
    pointer: str


class ChannelTargetExtensions(GltfStruct):
    pointer: AnimationPointer | None = field(default=None, name=ANIMATION_POINTER)


class ChannelTarget(Property):
    path: str
    node: Index | None = None
    extensions: ChannelTargetExtensions | None = None


class Channel(Property):
    sampler: Index
    target: ChannelTarget


class AnimationSampler(Property):
    """The accessors of an animation's keyframe times (`input`) and values (`output`)."""

    input: Index
    output: Index
    interpolation: Literal["LINEAR", "STEP", "CUBICSPLINE"] = "LINEAR"


class Animation(Property):
    channels: list[Channel] = []
    samplers: list[AnimationSampler] = []
    name: str = ""
    extensions: XmpExtensions | None = None


class DocumentExtensions(XmpExtensions):
    lights: Lights | None = field(default=None, name=LIGHTS)
    variants: Variants | None = field(default=None, name=VARIANTS)
    lossless: Raw = field(default=ABSENT, name=LOSSLESS)


class Document(Header):
    extensions_used: list[str] = []
    scene: Index | None = None
    scenes: list[Scene] = []
    nodes: list[Node] = []
    meshes: list[Mesh] = []
    skins: list[Skin] = []
    cameras: list[Camera] = []
    animations: list[Animation] = []
    materials: list[Material] = []
    textures: list[Texture] = []
    samplers: list[Sampler] = []
    images: list[Image] = []
    accessors: list[Accessor] = []
    buffer_views: list[BufferView] = []
    buffers: list[Buffer] = []
    extensions: DocumentExtensions | None = None


XMP_EXTENSIONS_CLASSES: dict[type, type[XmpExtensions]] = {
    **dict.fromkeys((Asset, Scene, Mesh, Image, Animation), XmpExtensions),
    Node: NodeExtensions,
    Material: MaterialExtensions,
}
"""The objects that may refer to an XMP packet, mapped to the class of their `extensions`."""
