"""Model file import and export.

Each format is one module or package, listed in `registry.py` and imported on first use. It defines

    def read(input_file: InputFile, *, option=...) -> World
    def write(root: Node, output_file: OutputFile, *, option=...) -> None

and accesses the file system only through those two objects. The shared code is in `common/`:

- `input_file.py`: the file's bytes, errors and warnings prefixed with its name, and the files that it references
  (`path_resolver.py`, `input_tracking.py`);
- `output_file.py`: atomic output, sidecar files (`sidecars.py`), and lost features (`export_warnings.py`);
- `images.py`: image decoding and encoding;
- `line_parser.py`, `text_encoding.py`, `mesh_builder.py` and `flattening.py`: support for OBJ, STL and PLY;
- `mesh_source.py`: what their readers record so that their writers can restore vertices, polygons and properties.

A reader passes each declared size to `limits.check` before it allocates. It may let InvalidValueError and
LimitError propagate from the scene classes: `load` adds the file name.
"""
