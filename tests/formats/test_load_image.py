"""`load_image`, for 8-bit, Radiance and OpenEXR files."""

import io
import sys

import numpy as np
import pytest
from PIL import Image, ImageOps

import grove3d as g3

pytestmark = pytest.mark.bounds_checked

RGBE = np.random.default_rng(0).integers(128, 145, (3, 9, 4), dtype=np.uint8)
RADIANCE = RGBE[..., :3] * 2.0 ** (RGBE[..., 3:].astype(int) - 136)
HEADER = b"#?RADIANCE\nFORMAT=32-bit_rle_rgbe\n\n"


def encode_planar_radiance():
    rows = (b"\x02\x02\x00\x09" + b"".join(b"\x09" + channel.tobytes() for channel in row.T) for row in RGBE)
    return HEADER + b"-Y 3 +X 9\n" + b"".join(rows)


def encode_exr(channels):
    openexr = pytest.importorskip("OpenEXR")
    file = io.BytesIO()
    contiguous = {name: np.ascontiguousarray(pixels) for name, pixels in channels.items()}
    openexr.File({"type": openexr.scanlineimage, "compression": openexr.ZIP_COMPRESSION}, contiguous).write(file)
    return file.getvalue()


def test_path_bytes_and_file_object_give_the_same_radiance(tmp_path):
    (path := tmp_path / "Ciel d'été.HDR").write_bytes(data := encode_planar_radiance())
    for file in (path, str(path), data, io.BytesIO(data)):
        image = g3.load_image(file)
        assert isinstance(image, g3.HdrImage)
        assert image.pixels.dtype == np.float32
        np.testing.assert_array_equal(image.pixels, RADIANCE)


def test_radiance_matches_opencv():
    cv2 = pytest.importorskip("cv2")
    pixels = np.random.default_rng(1).pareto(0.5, (20, 30, 3)).astype(np.float32).repeat(np.arange(30), axis=1)
    data = cv2.imencode(".hdr", pixels)[1]
    np.testing.assert_array_equal(g3.load_image(data.tobytes()).pixels, cv2.imdecode(data, -1)[..., ::-1])


@pytest.mark.parametrize(
    ("resolution", "stored"),
    [
        (b"-Y 3 +X 9", RGBE),
        (b"+Y 3 +X 9", RGBE[::-1]),
        (b"-Y 3 -X 9", RGBE[:, ::-1]),
        (b"+X 9 -Y 3", RGBE.swapaxes(0, 1)),
        (b"-X 9 +Y 3", RGBE[::-1, ::-1].swapaxes(0, 1)),
    ],
)
@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_flat_radiance_in_each_orientation(resolution, stored, newline):
    header = (HEADER + resolution + b"\n").replace(b"\n", newline)
    np.testing.assert_array_equal(g3.load_image(header + stored.tobytes()).pixels, RADIANCE)


def test_old_run_length_encoding_and_xyz():
    data = HEADER + b"-Y 1 +X 260\n" + bytes([122, 128, 139, 129, 1, 1, 1, 3, 1, 1, 1, 1])
    np.testing.assert_array_equal(g3.load_image(data).pixels * 128, [[(122, 128, 139)] * 260])
    np.testing.assert_allclose(g3.load_image(data.replace(b"rgbe", b"xyze")).pixels, 1, atol=0.02)


def test_truncated_or_altered_radiance_gives_a_typed_error_or_an_image():
    data = encode_planar_radiance()
    for length in range(len(data)):
        with pytest.raises(g3.FormatError):
            g3.load_image(data[:length])
    with pytest.raises(g3.FormatError, match="scanline 0 of 3"):
        g3.load_image(data.replace(b"\x00\x09\x09", b"\x00\x09\xff", 1))
    with pytest.raises(g3.FormatError, match="no pixels"):
        g3.load_image(HEADER + b"-Y 0 +X 9\n")
    with pytest.raises(g3.LimitError, match="longer side"):
        g3.load_image(HEADER + b"-Y 99999999 +X 9\n")


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("layer", ["", "ViewLayer.Combined."])
def test_exr_has_straight_alpha(dtype, layer):
    channels = dict(zip("RGBA", [*np.moveaxis(RADIANCE, 2, 0) / 2, np.full((3, 9), 0.5)], strict=True))
    image = g3.load_image(encode_exr({layer + name: pixels.astype(dtype) for name, pixels in channels.items()}))
    np.testing.assert_array_equal(image.pixels, np.dstack([RADIANCE, channels["A"]]))


def test_exr_values_become_finite_and_not_negative():
    image = g3.load_image(encode_exr({"Y": np.float16([[np.nan, -1, 300, np.inf]])}))
    assert image.pixels.ravel().tolist() == [0, 0, 300, 300]


def test_invalid_exr_names_the_cause(monkeypatch):
    data = encode_exr({"Y": np.float32(RADIANCE[..., 0])})
    for length in (4, 100, len(data) - 10):
        with pytest.raises(g3.FormatError):
            g3.load_image(data[:length])
    with pytest.raises(g3.FormatError, match="expected the channels R, G and B"):
        g3.load_image(encode_exr({"Z": np.ones((2, 2), np.float32)}))
    monkeypatch.setitem(sys.modules, "OpenEXR", None)
    with pytest.raises(g3.MissingExtraError, match=r"grove3d\[exr\]"):
        g3.load_image(data)


def test_model_texture_may_be_exr(tmp_path):
    (tmp_path / "map.exr").write_bytes(encode_exr({"RGB": np.full((2, 2, 3), (0.2140411, 0, 4), np.float32)}))
    (tmp_path / "model.mtl").write_text("newmtl a\nmap_Kd map.exr\n")
    (tmp_path / "model.obj").write_text(
        "mtllib model.mtl\nusemtl a\nv 0 0 0\nv 1 0 0\nv 0 1 0\nvt 0 0\nf 1/1 2/1 3/1\n"
    )
    (shape,) = g3.load(tmp_path / "model.obj").find_all(g3.Shape3D)
    np.testing.assert_allclose(shape.appearance.textures[0].texture.image.rgba()[0, 0], (127.5, 0, 255, 255), atol=0.5)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("image_format", ["PNG", "JPEG", "TIFF"])
def test_8_bit_image_is_upright(orientation, image_format):
    file, exif = io.BytesIO(), Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(RGBE[..., :3] * 15).save(file, image_format, exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(file)))
    np.testing.assert_array_equal(g3.load_image(file.getvalue()).pixels, expected)
