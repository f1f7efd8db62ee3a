"""Grove3D's reserved user parameters, which store data that M3G has no field for.

Other loaders pass them to the application uninterpreted.
"""

import re

from grove3d.core.attributes import to_int32
from grove3d.formats.m3g import schema

RESERVED_IDS = tuple([int.from_bytes(tag, "big") for tag in (b"G3nm", b"G3fr", b"G3mt", b"G3cl", b"G3rs")])
NAME, UNSET_ATTRIBUTES, LITERAL, CLIP, BIND_POSE_ONLY = RESERVED_IDS
"""NAME: the object's name.
UNSET_ATTRIBUTES: the attributes that are None in the scene but need a value in the file.
LITERAL: read the record as stored, without the heuristics that emulate a phone application.
CLIP: the controller is a clip. The value is "on" (plays by default) or "off", then its order and its weight.
BIND_POSE_ONLY: the node's stored transform is only a skin's bind pose, and is the identity after binding.
"""

_GENERATOR = "Grove3D"
_NAME_TABLE = re.compile(r"<SwerveAuthor2NameTable>(.*?)(?:</?Swerve|\Z)", re.DOTALL)
_NAME_LINE = re.compile(r"^(-?\d{1,10})[ \t]+([^\r\n]+)", re.MULTILINE | re.ASCII)


def get_parameter(record: schema.Object3D, parameter_id: int) -> str | None:
    """Return the user parameter `parameter_id` of `record` as text, or None if it is absent."""
    return next(
        (bytes(data).decode(errors="replace") for stored_id, data in record.parameters if stored_id == parameter_id),
        None,
    )


def is_literal(record: schema.Object3D) -> bool:
    return get_parameter(record, LITERAL) is not None


def add_parameter(record: schema.Object3D, parameter_id: int, text: str = "") -> None:
    record.parameters = [*record.parameters, (parameter_id, memoryview(text.encode(errors="replace")))]


def format_authoring(copyright_notice: str) -> str:
    """Return `Header.authoring`, a null-terminated field: the generator, and any notice on the following lines."""
    return f"{_GENERATOR}\n{copyright_notice}".replace("\0", " ") if copyright_notice else _GENERATOR


def parse_copyright(authoring: str) -> str:
    """Return the notice that `format_authoring` stored, or "" if another program wrote `authoring`."""
    generator, _, copyright_notice = authoring.partition("\n")
    return copyright_notice if generator == _GENERATOR else ""


def parse_swerve_names(authoring: str) -> dict[int, str]:
    """Return object names by signed user id, from the table that Swerve's tools write in `Header.authoring`."""
    lines = _NAME_LINE.findall(table[1]) if (table := _NAME_TABLE.search(authoring)) else []
    return {to_int32(int(user_id)): name for user_id, name in lines}
