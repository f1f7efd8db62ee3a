"""Generates docs/api.md and docs/limits.md from the docstrings and attribute declarations in the source."""

import ast
import enum
import inspect
import itertools
import re
import textwrap
from collections import defaultdict
from pathlib import Path

import numpy as np

import grove3d as g3
from grove3d import shading
from grove3d.core import limits
from grove3d.core.attributes import REQUIRED, Attribute
from grove3d.core.fork_safe_locks import cached_property

API_HEADER = """\
# API reference

Every name that `import grove3d as g3` exports. `python docs/reference.py` generates this page from the source.

Inherited members are listed under the base class. A class's *attributes*, shown with their defaults, are keyword
arguments of its constructor, and can be assigned later unless they are *fixed*. An enum attribute accepts a member or
the member's name.

These names have the same meaning throughout:

| Name | Meaning |
| --- | --- |
| `scene` | A World or any other node, with its descendants |
| `size` | An image's (width, height) in pixels. Image arrays are indexed `[row, column]` |
| `root` | The directory that must contain every file that a model references |
| `position`, `normal`, `triangle_id` ... | A surface property at each pixel of a Frame (an AOV), or at a Hit |

Names not on this page may change in any release, including members whose docstring starts with "Internal".
"""

LIMITS_HEADER = """\
# Limits

A request that exceeds one of these limits raises `LimitError`, whose message names the quantity and the limit. Sizes
declared in a file are checked before memory is allocated for them. A texture file that exceeds a limit is skipped with
a warning, and the model still loads.

Scene depth is limited only by the node count, because no traversal is recursive. JSON that nests deeper than
Python's recursion limit raises `FormatError`.

The limits are meant for large machines. A request within them that needs more memory than the process can get raises
`OutOfMemoryError`, and the process can continue. This requires allocations to fail, as under `ulimit -v`. A system that
overcommits memory, as under a container's limit, kills the process instead.

The names are constants in `grove3d.core.limits`, from which `python docs/reference.py` generates this page. The ranges
of individual attributes, such as line width, are on the pages for their topics.

| Name | Limit | Counts | Reason |
| --- | ---: | --- | --- |
"""

TOPICS = {
    "Scene": ["scene"],
    "Geometry": ["geometry"],
    "Appearance": ["appearance", "shading"],
    "Rendering": ["rendering"],
    "Files": ["formats"],
    "Animation": ["animation"],
    "Behaviours": ["behavior"],
    "Picking": ["picking"],
    "Bounds and rotations": ["spatial"],
    "Viewer": ["viewer"],
    "Videos and batches": ["offline"],
    "Base classes and errors": ["core"],
}
"""The packages whose names each section of the page lists, by section title."""

LIST_MARKER = re.compile(r"^- (?=(?:[^`]*`[^`]*`)*[^`]*\Z)", re.MULTILINE)
"""A "- " at the start of a line, unless it is a minus sign inside a code span that has wrapped."""

PUBLIC_OBJECTS = {name: getattr(g3, name) for name in g3.__all__}
HIDDEN_BASES = {
    base.__name__: base
    for cls in PUBLIC_OBJECTS.values()
    for base in getattr(cls, "__mro__", ())
    if base not in PUBLIC_OBJECTS.values() and any(isinstance(member, Attribute) for member in vars(base).values())
}
"""Base classes that are not exported, but declare attributes of exported classes."""
DOCUMENTED_OBJECTS = PUBLIC_OBJECTS | HIDDEN_BASES


def format_default(value):
    """Return the default `value` as Python source, or "..." if it has no short form."""
    if isinstance(value, np.ndarray):
        return "identity" if np.array_equal(value, np.eye(len(value))) else format_default(tuple(value.tolist()))
    if isinstance(value, g3.SceneObject):
        return f"{type(value).__name__}()"
    if isinstance(value, str):
        return f'"{value}"'
    if isinstance(value, float):
        return f"{value:g}"
    if isinstance(value, tuple):
        return f"({', '.join(map(format_default, value))}{',' * (len(value) == 1)})"
    return repr(value) if value is None or isinstance(value, int | dict) else "..."


def format_signature(function):
    """Return the parameter list of `function`, without `self`, private parameters or annotations."""
    parts, is_keyword_only = [], False
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY and not is_keyword_only:
            parts.append("*")
        is_keyword_only |= parameter.kind in (parameter.VAR_POSITIONAL, parameter.KEYWORD_ONLY)
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        default = "" if parameter.default is parameter.empty else f"={format_default(parameter.default)}"
        if name != "self" and not name.startswith("_"):
            parts.append(stars + name + default)
    return f"({', '.join(parts)})"


def split_docstring(obj):
    """Return the Markdown blocks of the docstring of `obj`.

    Each paragraph and each item of a `- ` list is unwrapped to one line. Indented code is unchanged.
    """
    blocks = []
    for text in filter(None, inspect.cleandoc(obj.__doc__ or "").split("\n\n")):
        if text.startswith(" "):
            blocks.append(text)
            continue
        prose, *list_items = (" ".join(part.split()) for part in LIST_MARKER.split(text))
        blocks += filter(None, [prose, "\n".join(f"- {list_item}" for list_item in list_items)])
    return blocks


def format_list_item(lead, separator, obj):
    """Return a Markdown list item: `lead`, the docstring's summary, and its other blocks nested below."""
    summary, *blocks = split_docstring(obj) or [""]
    first_line = separator.join(filter(None, [f"- {lead}", summary]))
    return "\n\n".join([first_line, *(textwrap.indent(block, "  ") for block in blocks)]) + "\n" * bool(blocks)


def format_entry(heading, obj):
    return format_list_item(f"`{heading}`", ": ", obj)


def find_documented_bases(cls):
    """Return the nearest ancestors of `cls` that have their own entries."""
    ancestors = [base for base in cls.__mro__[1:] if base in DOCUMENTED_OBJECTS.values()]
    return [base for base in ancestors if not any(base in other.__mro__[1:] for other in ancestors)]


def is_internal(cls, name):
    """Return whether the docstring of the member `name`, or of one that it overrides, starts with "Internal."."""
    members = (vars(base)[name] for base in cls.__mro__ if name in vars(base))
    return any((member.__doc__ or "").startswith("Internal.") for member in members)


def collect_members(cls):
    """Return the public members of `cls` and its undocumented bases, except overrides that have no docstring."""
    documented_bases = find_documented_bases(cls)
    undocumented_bases = [
        base
        for base in reversed(cls.__mro__)
        if base.__module__.startswith("grove3d.") and not any(issubclass(other, base) for other in documented_bases)
    ]
    members = {
        name: member for base in undocumented_bases for name, member in vars(base).items() if not name.startswith("_")
    }
    members = {name: member for name, member in members.items() if not is_internal(cls, name)}
    return {
        name: member
        for name, member in members.items()
        if isinstance(member, Attribute) or member.__doc__ or not any(hasattr(base, name) for base in documented_bases)
    }


def format_attribute(name, attribute, parameters):
    """Return the entry of `attribute`. Its default is omitted if the constructor's `parameters` already show it."""
    is_parameter = name in parameters and parameters[name].kind is not inspect.Parameter.VAR_KEYWORD
    default = "" if attribute.default is REQUIRED or is_parameter else f"={format_default(attribute.default)}"
    choices = getattr(getattr(attribute, "inner", attribute), "enum", None)
    notes = [choices.__name__] if choices else []
    notes += ["fixed"] * attribute.fixed
    return f"`{name}{default}`" + f" ({', '.join(notes)})" * bool(notes)


def format_members(cls, members):
    for name, member in members.items():
        if isinstance(member, property | cached_property):
            yield format_entry(name, member)
        elif isinstance(member, classmethod | staticmethod):
            yield format_entry(f"{cls.__name__}.{name}{format_signature(getattr(cls, name))}", member)
        elif inspect.isfunction(member):
            yield format_entry(name + format_signature(member), member)


def format_class(cls):
    members = collect_members(cls)
    bases = " and ".join(f"[{base.__name__}](#{base.__name__.lower()})" for base in find_documented_bases(cls))
    declared_attributes = {name: member for name, member in members.items() if isinstance(member, Attribute)}
    attributes = [format_attribute(*pair, inspect.signature(cls).parameters) for pair in declared_attributes.items()]
    constructor = "Not exported" if cls.__name__ in HIDDEN_BASES else f"`{cls.__name__}{format_signature(cls)}`"
    constructor = "Made only by Grove3D" if is_internal(cls, "__init__") else constructor
    return [
        f"### {cls.__name__}",
        constructor + f", from {bases}" * bool(bases),
        *split_docstring(cls),
        f"Attributes: {', '.join(attributes)}" * bool(attributes),
        "\n".join(format_members(cls, members)),
    ]


def format_short_entry(name, obj):
    """Return the list item for a function, an enum or an exception, or None for any other class."""
    if not inspect.isclass(obj):
        return format_entry(name + format_signature(obj), obj)
    if issubclass(obj, enum.Enum):
        values = ", ".join(f"`{member.value}`" for member in obj)
        return format_list_item(f"`{name}`: {values}.", " ", obj)
    if issubclass(obj, Exception):
        return format_entry(f"{name}({', '.join(base.__name__ for base in obj.__bases__)})", obj)
    return None


def format_section(title, objects):
    short_entries = {name: format_short_entry(name, obj) for name, obj in objects.items()}
    classes = [format_class(objects[name]) for name, entry in short_entries.items() if entry is None]
    lines = [short_entries[name] for name in sorted(short_entries, key=lambda name: inspect.isclass(objects[name]))]
    return [f"## {title}", "\n".join(filter(None, lines)), *itertools.chain(*classes)]


def build_api_page():
    titles = {package: title for title, packages in TOPICS.items() for package in packages}
    topics = defaultdict(dict, {title: {} for title in TOPICS})
    for name, obj in sorted(DOCUMENTED_OBJECTS.items()):
        package = "animation" if obj.__module__ == "grove3d.scene.animation_player" else obj.__module__.split(".")[1]
        topics[titles.get(package, package.capitalize())][name] = obj
    topics["Shader functions"] = {f"shading.{name}": getattr(shading, name) for name in shading.__all__}

    sections = {title: objects for title, objects in topics.items() if objects}
    contents = " · ".join(f"[{title}](#{title.lower().replace(' ', '-')})" for title in sections)
    blocks = [API_HEADER.strip(), contents, *itertools.chain(*itertools.starmap(format_section, sections.items()))]
    return "\n\n".join(block.rstrip() for block in blocks if block) + "\n"


def build_limits_page():
    """Return limits.md. A limit's docstring gives the quantity in its first sentence, and the reason in the rest."""
    rows = []
    for statement, next_statement in itertools.pairwise(ast.parse(inspect.getsource(limits)).body):
        if isinstance(statement, ast.Assign):
            name, text = (
                statement.targets[0].id,
                next_statement.value.value if isinstance(next_statement, ast.Expr) else "",
            )
            quantity, _, reason = " ".join(text.split()).removesuffix(".").partition(". ")
            rows.append(f"| `{name}` | {getattr(limits, name):,} | {quantity} | {reason} |\n")
    return LIMITS_HEADER + "".join(rows)


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(build_api_page(), "utf-8")
    Path(__file__).with_name("limits.md").write_text(build_limits_page(), "utf-8")
