"""Loading of an M3G file's records, with recursive resolution of external references."""

from urllib.parse import unquote

from grove3d.appearance.image import Image2D
from grove3d.core import limits
from grove3d.core.fork_safe_locks import cached_property
from grove3d.formats.common.input_file import InputFile
from grove3d.formats.common.path_resolver import UnresolvedReferenceError
from grove3d.formats.m3g import schema
from grove3d.formats.m3g.fields import M3GRecord
from grove3d.formats.m3g.sections import IDENTIFIER, decode_file
from grove3d.formats.m3g.user_parameters import parse_copyright, parse_swerve_names


class LinkedImage(schema.Image2D):
    """An image in an external file. `decoded` is None if that file is missing."""

    decoded: Image2D | None = None


class M3GFileSet:
    """All records of one load in dependency order, with the input file and name of each."""

    def __init__(self, input_file: InputFile) -> None:
        self.input_file = input_file
        self.files_by_record: dict[M3GRecord, InputFile] = {}
        self.names: dict[M3GRecord, str] = {}
        self.copyright_notices: list[str] = []
        self.roots = self._read_roots(input_file)
        mutable_images = [
            record for record in self.files_by_record if isinstance(record, schema.Image2D) and record.mutable
        ]
        input_file.add_usage(
            "pixels in blank images", sum(image.width * image.height for image in mutable_images), limits.TEXELS
        )

    @cached_property
    def masks_all_color(self) -> bool:
        """Whether there is no camera and every CompositingMode disables `color_write`, as in some asset libraries."""
        record_classes = schema.Camera, schema.CompositingMode
        return not any(
            getattr(record, "color_write", True)
            for record in self.files_by_record
            if isinstance(record, record_classes)
        )

    def _read_roots(self, input_file: InputFile) -> list[M3GRecord]:
        """Register the records of `input_file`, and return those that no other record refers to."""
        header, objects = decode_file(input_file, lambda reference: self._resolve_reference(input_file, reference))
        names, referenced = parse_swerve_names(header.authoring), set()
        if notice := parse_copyright(header.authoring):
            self.copyright_notices.append(notice)
        for record in objects:
            self.files_by_record.setdefault(record, input_file)
            referenced.update(record.list_references())
            if isinstance(record, schema.Object3D) and record.user_id and record.user_id in names:
                self.names.setdefault(record, names[record.user_id])
        if not objects:
            raise input_file.make_error(None, "the file contains no objects")
        return [record for record in objects if record not in referenced]

    def _resolve_reference(self, input_file: InputFile, reference: schema.ExternalReference) -> M3GRecord:
        input_file.add_usage("external references", 1, limits.FILE_REFERENCES)
        for name in dict.fromkeys([reference.uri, unquote(reference.uri)]):
            try:
                external_file = input_file.open_reference(name)
            except UnresolvedReferenceError as error:
                last_error = error
                continue
            if external_file.data.startswith(IDENTIFIER[:1]):
                return self._read_roots(external_file)[0]
            break
        else:
            if name.lower().endswith(".m3g"):
                raise last_error
        image = LinkedImage()
        image.decoded, image.location = input_file.load_image(name), reference.location
        return image
