"""Text3D and Text2D, checked against areas, volumes and the metrics of a synthetic font."""

import pickle
import sys
import unicodedata
import warnings
from collections import Counter

import numpy as np
import pytest
from support.fonts import ADVANCE, ARCH_AREA, AREAS, KERNING, LINE_HEIGHT, build_font_bytes
from support.images import compute_coverage, compute_mask_bounds, render_nodes

import grove3d as g3

pytestmark = pytest.mark.all_backends


def compute_front_area(text):
    vertices = text.positions[text.triangles].astype(float)
    return np.cross(vertices[:, 1] - vertices[:, 0], vertices[:, 2] - vertices[:, 0])[:, 2].clip(0).sum() / 2


def compute_volume(text):
    return np.linalg.det(text.positions[text.triangles].astype(float)).sum() / 6


def is_watertight(text):
    """Return whether every edge is traversed equally often in both directions."""
    _, welded_indices = np.unique(text.positions, axis=0, return_inverse=True)
    faces = welded_indices.ravel()[text.triangles]
    starts, ends = faces.ravel(), np.roll(faces, -1, axis=1).ravel()
    return np.array_equal(np.sort(starts << 32 | ends), np.sort(ends << 32 | starts))


@pytest.fixture(scope="module", params=["truetype", "cff"])
def synthetic_font(request):
    return g3.Font(build_font_bytes(request.param == "cff"))


def measure_width(text):
    return np.ptp(g3.Text3D(text).positions[:, 0])


@pytest.mark.parametrize(
    ("letter", "component_count", "hole_count"), [("I", 1, 0), ("O", 1, 1), ("B", 1, 2), ("é", 2, 1), ("Ø", 1, 2)]
)
def test_letters_are_watertight_with_expected_genus(letter, component_count, hole_count):
    text = g3.Text3D(letter, size=2, depth=0.5)
    unique_positions, welded_indices = np.unique(text.positions, axis=0, return_inverse=True)
    faces = welded_indices[text.triangles]
    edges = Counter((a, b) for face in faces.tolist() for a, b in zip(face, face[1:] + face[:1], strict=True))
    assert all(edges[b, a] == count == 1 for (a, b), count in edges.items())
    assert len(unique_positions) - len(edges) // 2 + len(faces) == 2 * (component_count - hole_count)
    vertices = text.positions[text.triangles].astype(float)
    assert np.linalg.det(vertices).sum() / 6 == pytest.approx(compute_front_area(text) * 0.5)
    face_normals = np.cross(vertices[:, 1] - vertices[:, 0], vertices[:, 2] - vertices[:, 0])
    assert (np.einsum("ij,ikj->ik", face_normals, text.normals[text.triangles]) >= 0).all()


def test_pairs_are_kerned():
    assert measure_width("AV") + measure_width("VA") < measure_width("AA") + measure_width("VV") - 0.02


@pytest.mark.parametrize("variant", ["Žlutý\r\nkůň", "\ufeffŽlutý\nkůň", unicodedata.normalize("NFD", "Žlutý\nkůň")])
def test_crlf_bom_and_nfd_give_the_same_geometry(variant):
    np.testing.assert_array_equal(g3.Text3D(variant).positions, g3.Text3D("Žlutý\nkůň").positions)


def test_alignment_and_weight():
    left, center, right = (g3.Text3D("HH", justify=side).positions[:, 0] for side in ("left", "center", "right"))
    assert left.min() > 0 > right.max()
    np.testing.assert_allclose(center, (left + right) / 2, atol=1e-6)
    assert compute_front_area(g3.Text3D("H", g3.Font(variations={"wght": 700}))) > 1.3 * compute_front_area(
        g3.Text3D("H")
    )
    assert len(g3.Text3D(" \n").triangles) == len(g3.Text3D("").triangles) == 0


@pytest.mark.parametrize("text_type", [g3.Text3D, g3.Text2D])
def test_missing_glyph_warning_names_the_code_point(text_type):
    with pytest.warns(g3.Grove3DWarning, match=r"U\+6F22"):
        text = text_type("漢")
    assert compute_front_area(text) if text_type is g3.Text3D else text.image.pixels[..., 1].any()


def test_a_label_covers_the_area_of_its_letters():
    label = g3.Text2D("Größe 8", pixels=40, color=(1, 0, 0))
    area = compute_front_area(g3.Text3D("Größe 8", size=40, depth=0))
    assert label.image.pixels[..., 1].sum() / 255 == pytest.approx(area, rel=0.02)
    frame = g3.Renderer(200, 80, antialias=False).render(g3.World(label), g3.Camera(translation=(0, 0, 9)))
    assert frame.color[..., 3].sum() / 255 == pytest.approx(area, rel=0.02)
    assert g3.Text2D("").image.pixels[..., 1].max() == 0


def test_invalid_arguments_raise(monkeypatch):
    with pytest.raises(g3.FormatError, match="not a TrueType"):
        g3.Font(b"no font")
    for options in (
        {"justify": "up"},
        {"size": 0},
        {"depth": -1},
        {"bevel": 1},
        {"profile": [(1, 0), (0, 0)]},
        {"font": 3},
    ):
        with pytest.raises(g3.InvalidValueError):
            g3.Text3D("a", **options)
    for options in ({"index": 1}, {"variations": {"wght": 2000}}, {"variations": {"slnt": 0}}):
        with pytest.raises(g3.Grove3DError, match="Noto Sans"):
            g3.Font(**options)
    with pytest.raises(g3.LimitError):
        g3.Text3D("a" * 100_001)
    with pytest.raises(g3.LimitError):
        g3.Text2D("a" * 100, pixels=1000)
    monkeypatch.setitem(sys.modules, "uharfbuzz", None)
    with pytest.raises(g3.Grove3DError, match=r"grove3d\[text\]"):
        g3.Font()


@pytest.mark.parametrize("letter", AREAS)
def test_glyphs_are_filled_by_the_nonzero_winding_rule(synthetic_font, letter):
    text = g3.Text3D(letter, synthetic_font, size=3, depth=2)
    assert (compute_front_area(text), compute_volume(text)) == pytest.approx(
        (9 * AREAS[letter], 18 * AREAS[letter]), rel=1e-3
    )
    assert is_watertight(text)


def test_flattening_error_is_within_a_thousandth_of_an_em(synthetic_font):
    assert 0 < ARCH_AREA - compute_front_area(g3.Text3D("D", synthetic_font)) < 0.6 / 1000


@pytest.mark.parametrize("variations", [{}, {"wght": 900, "wdth": 62.5}])
def test_all_latin_letters_are_watertight(variations):
    letters = "".join(map(chr, [*range(0x21, 0x7F), *range(0xA1, 0x180)]))
    text = g3.Text3D(letters, g3.Font(variations=variations), depth=1, bevel=0.01)
    assert is_watertight(text)
    np.testing.assert_allclose(np.linalg.norm(text.normals, axis=1), 1, atol=1e-6)


def test_layout_follows_font_metrics(synthetic_font):
    def measure_bounds(text, **settings):
        return np.ravel(g3.Text3D(text, synthetic_font, depth=0, **settings).get_aabb())[[0, 1, 3]]

    assert measure_bounds("II") == pytest.approx((0, 0, ADVANCE + 0.2), abs=1e-4)
    assert measure_bounds("TI") == pytest.approx((0, 0, ADVANCE + KERNING + 0.2), abs=1e-4)
    assert measure_bounds("I I", spacing=0.5, size=2) == pytest.approx((0, 0, 4 * (ADVANCE + 0.5) + 0.4), abs=1e-4)
    assert measure_bounds("I\n\nII", line_spacing=2, justify="right") == pytest.approx(
        (-2 * ADVANCE, -4 * LINE_HEIGHT, 0.2 - ADVANCE), abs=1e-4
    )
    assert measure_bounds("I\tI")[2] == pytest.approx(4 * ADVANCE + 0.2, abs=1e-4)


def test_a_variation_moves_the_outline(tmp_path):
    (path := tmp_path / "Známé.TTF").write_bytes(build_font_bytes())
    assert compute_front_area(g3.Text3D("I", path)) == pytest.approx(0.1, rel=1e-3)
    assert compute_front_area(g3.Text3D("I", g3.Font(str(path), variations={"wght": 600}))) == pytest.approx(
        0.15, rel=1e-3
    )


@pytest.mark.parametrize("letter", "EZ")
def test_blank_glyph_and_blank_notdef_fall_back_to_a_box(synthetic_font, letter):
    with pytest.warns(g3.Grove3DWarning, match=f"no glyph for '{letter}'"):
        assert compute_front_area(g3.Text3D(letter, synthetic_font)) == pytest.approx(0.1, rel=1e-3)


def test_a_bevel_adds_two_frustums(synthetic_font):
    text = g3.Text3D("I", synthetic_font, depth=1, bevel=0.1)
    face, middle, halfway = 0.2 * 0.5, 0.4 * 0.7, 0.3 * 0.6
    assert compute_volume(text) == pytest.approx(0.8 * middle + 2 * 0.1 * (face + 4 * halfway + middle) / 6, rel=1e-3)
    for profile in (None, [(-1, 0.05), (0, 0.1), (0, 0.2), (1, 0.2)]):
        text.profile = profile
        a, b, c = text.positions[text.triangles].transpose(1, 0, 2)
        face_normals = np.cross(b - a, c - a)
        face_normals /= np.linalg.norm(face_normals, axis=1, keepdims=True)
        np.testing.assert_allclose(text.normals[text.triangles[:, 0]], face_normals, atol=1e-5)
        assert is_watertight(text)
    assert [corner[2] for corner in text.get_aabb()] == [-1, 1]


def test_text_change_appears_in_the_next_frame(synthetic_font):
    text = g3.Text3D("I", synthetic_font, size=10)
    shape = g3.Shape3D(text, g3.Appearance(), translation=(4, -20, -1))
    assert compute_mask_bounds(compute_coverage(render_nodes(shape))) == (4, 15, 2, 5)
    text.text = "IO"
    assert compute_mask_bounds(compute_coverage(render_nodes(shape))) == (4, 14, 13, 6)
    with pytest.raises(g3.InvalidValueError, match="bevel"):
        text.update(text="I", bevel=9)
    assert (text.text, text.bevel, compute_coverage(render_nodes(shape)).sum()) == ("IO", 0, 42)

    label = g3.Text2D("I", synthetic_font, pixels=10, size=20, translation=(16, -16, -1))
    assert render_nodes(label).color[..., 0].sum() / 255 == pytest.approx(400 * AREAS["I"], rel=0.03)
    label.text = "IO"
    assert render_nodes(label).color[..., 0].sum() / 255 == pytest.approx(400 * (AREAS["I"] + AREAS["O"]), rel=0.03)


def test_compiled_text_edit_needs_only_the_text_capability():
    text = g3.Text3D("I", capabilities="ALLOW_TEXT_WRITE").compile()
    text.text = "II"
    assert len(text.triangles) == 2 * len(g3.Text3D("I").triangles)
    with pytest.raises(g3.CapabilityError, match="ALLOW_SIZE_WRITE"):
        text.size = 2


@pytest.mark.parametrize("serialization", ["pickle", "glb"])
def test_saved_text_keeps_its_font_and_can_be_edited(synthetic_font, serialization, tmp_path):
    world = g3.World(g3.Shape3D(g3.Text3D("I", synthetic_font, bevel=0.01)), g3.Text2D("é", size=1))
    if serialization == "pickle":
        restored = pickle.loads(pickle.dumps(world))
    else:
        with warnings.catch_warnings(action="ignore", category=g3.Grove3DWarning):  # features that other readers lose
            g3.save(world, tmp_path / "text.glb")
        restored = g3.load(tmp_path / "text.glb")
    for new_text in ("", "TO"):
        for scene in (world, restored) if new_text else ():
            scene.find(g3.Text3D).text = scene.find(g3.Text2D).text = new_text
        np.testing.assert_array_equal(restored.find(g3.Text3D).positions, world.find(g3.Text3D).positions)
        np.testing.assert_array_equal(restored.find(g3.Text2D).image.pixels, world.find(g3.Text2D).image.pixels)


def test_track_cannot_animate_a_layout_setting():
    with pytest.raises(g3.InvalidValueError, match="laid out again for each size"):
        g3.Text2D("a", size=1).add_track(g3.AnimationTrack(g3.KeyframeSequence([0, 1], [1, 5]), "size"))
