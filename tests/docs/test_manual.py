"""The manual's API names and links resolve, and the scripts in docs/ generate complete pages and images."""

import ast
import inspect
import re
import runpy

import pytest
from PIL import Image
from support.paths import REPOSITORY_ROOT

import grove3d as g3
from grove3d.core import limits

DOCS = REPOSITORY_ROOT / "docs"
PAGES = sorted([*REPOSITORY_ROOT.glob("*.md"), *DOCS.glob("*.md")])


def read_prose(page):
    """Return the Markdown of `page` without its fenced code blocks."""
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.MULTILINE | re.DOTALL)


def check_name(code):
    """Assert that `code` is a public name, a member of one, or a call of either. Keyword values may be omitted."""
    call = ast.parse(re.sub(r"=(?=[,)])", "=...", code), mode="eval").body
    *qualifiers, member_name = ast.unparse(getattr(call, "func", call)).split(".")
    owner = getattr(g3, qualifiers[0]) if qualifiers else g3
    member = getattr(owner, "__dataclass_fields__", {}).get(member_name) or getattr(owner, member_name)
    for keyword in getattr(call, "keywords", ()):
        cls = owner if inspect.ismethod(member) else member
        attribute = getattr(cls, "_attributes", {}).get(keyword.arg)
        assert attribute or keyword.arg in inspect.signature(member).parameters, code
        if attribute and isinstance(keyword.value, ast.Constant | ast.Tuple) and ast.unparse(keyword.value) != "...":
            attribute.convert(ast.literal_eval(keyword.value))


@pytest.mark.parametrize("page", ["java3d-and-m3g.md", "pyrender.md"])
def test_every_name_in_a_porting_table_exists(page):
    rows = "\n".join(line for line in read_prose(DOCS / page).splitlines() if line.startswith("|"))
    names = re.findall(r"`([^`]+)`", rows)
    assert len(names) > 40
    for code in names:
        check_name(code)


@pytest.mark.parametrize("code", ["Shape", "Node.colour", "Material(glow=)", 'Appearance(cull="left")'])
def test_check_name_rejects_invalid_names(code):
    with pytest.raises((AttributeError, AssertionError, ValueError)):
        check_name(code)


def test_every_ported_class_has_an_equivalent_or_is_marked_missing():
    tables = re.findall(
        r"^\| Class \| Grove3D \|\n.*\n((?:\|.*\n)+)", read_prose(DOCS / "java3d-and-m3g.md"), re.MULTILINE
    )
    for row in "".join(tables).splitlines():
        assert re.search(r"`|Missing|NumPy array|4x4 array", row), row
    assert len(tables[-1].splitlines()) == 30  # the classes of M3G


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_resolve_to_a_file_and_a_heading(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", read_prose(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", read_prose(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.fixture(scope="module")
def reference():
    return runpy.run_path(str(DOCS / "reference.py"))


def test_api_reference_has_one_entry_per_public_name_and_every_attribute(reference):
    page = reference["build_api_page"]()
    entries = dict(re.findall(r"^### (\w+)\n(.*?)(?=^##)", page, re.MULTILINE | re.DOTALL))
    list_entries = re.findall(
        r"^- `(\w+)", re.sub(r"^### .*?(?=^## )", "", page, flags=re.MULTILINE | re.DOTALL), re.MULTILINE
    )
    for name in g3.__all__:
        assert (name in entries) + list_entries.count(name) == 1, name
        class_text = "".join(entries.get(base.__name__, "") for base in getattr(getattr(g3, name), "__mro__", ()))
        for attribute in getattr(getattr(g3, name), "_attributes", ()):
            assert re.search(f"`{attribute}[`=]", class_text), (name, attribute)
    assert '`cull="back"` (Cull)' in entries["Appearance"]
    assert "- `rotate(angle, axis, *, local=False)`: Rotate by" in entries["Node"]
    assert " at 0x" not in page
    assert "`get_layer_count(" not in page and "`rgba(" in page and page.count("Internal") == 1


def test_limits_page_lists_every_limit_with_its_value(reference):
    rows = re.findall(r"^\| `(\w+)` \| ([\d,]+) \| \w", reference["build_limits_page"](), re.MULTILINE)
    documented = {name: int(value.replace(",", "")) for name, value in rows}
    assert documented == {name: value for name, value in vars(limits).items() if name.isupper()}


def test_gallery_generates_every_image_in_the_docs(tmp_path):
    gallery = runpy.run_path(str(DOCS / "gallery.py"))
    names_by_example = gallery["IMAGE_NAMES_BY_EXAMPLE"]
    image_names = [name for names in names_by_example.values() for name in names]
    assert sorted(image_names) == sorted(path.stem for path in DOCS.glob("images/*.png"))
    assert all((REPOSITORY_ROOT / "examples" / f"{name}.py").exists() for name in names_by_example)
    for name in ("grove", "sprites"):  # one writes a model and one an image; test_examples.py runs the others
        gallery["render_gallery_images"](name, tmp_path)
        with Image.open(tmp_path / f"{name}.png") as actual, Image.open(DOCS / "images" / f"{name}.png") as expected:
            assert actual.size == expected.size and actual.getcolors(100) is None
