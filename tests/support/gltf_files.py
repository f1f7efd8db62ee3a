"""Test helpers: builds small glTF files without Grove3D's writer, and runs the Khronos glTF validator."""

import base64
import io
import json
import os
import shutil
import struct
import subprocess
import warnings

import numpy as np
import pytest
from PIL import Image

import grove3d as g3

COMPONENT_TYPES = {"int8": 5120, "uint8": 5121, "int16": 5122, "uint16": 5123, "uint32": 5125, "float32": 5126}
ACCESSOR_TYPES = {1: "SCALAR", 2: "VEC2", 3: "VEC3", 4: "VEC4", 16: "MAT4"}
SQUARE = [(0, 0, 0), (1, 0, 0), (0, 1, 0), (1, 1, 0)]


class GltfBuilder:
    """A glTF document with one buffer. `add` appends an object to a top-level array and returns its index."""

    def __init__(self):
        self.json, self.binary = {"asset": {"version": "2.0"}}, b""

    def add(self, array_name, **members):
        self.json.setdefault(array_name, []).append(members)
        return len(self.json[array_name]) - 1

    def add_view(self, data, **members):
        start, self.binary = len(self.binary), self.binary + data + bytes(-len(data) % 4)
        return self.add("bufferViews", buffer=0, byteOffset=start, byteLength=len(data), **members)

    def add_accessor(self, values, dtype="float32", **members):
        array = np.array(values, dtype).reshape(len(values), -1)
        layout = {"componentType": COMPONENT_TYPES[dtype], "count": len(array), "type": ACCESSOR_TYPES[array.shape[1]]}
        return self.add("accessors", bufferView=self.add_view(array.tobytes()), **layout, **members)

    def add_texture(self, pixels, image_format="PNG", **members):
        file = io.BytesIO()
        Image.fromarray(np.array(pixels, np.uint8)).save(file, image_format, lossless=True)
        image = self.add("images", bufferView=self.add_view(file.getvalue()))
        source = {"source": image} if image_format == "PNG" else {"extensions": {"EXT_texture_webp": {"source": image}}}
        return self.add("textures", **source, **members)

    def add_mesh(self, attributes=None, **primitive):
        attributes = {"POSITION": self.add_accessor(SQUARE)} | (attributes or {})
        return self.add("meshes", primitives=[{"attributes": attributes, "mode": 5, **primitive}])

    def to_gltf(self, uri=None):
        uri = uri or "data:application/octet-stream;base64," + base64.b64encode(self.binary).decode()
        document = self.json | {"buffers": [{"byteLength": len(self.binary), "uri": uri}]}
        return json.dumps(document, indent=1, ensure_ascii=False).encode()

    def to_glb(self):
        return pack_glb(self.json | {"buffers": [{"byteLength": len(self.binary)}]}, self.binary)

    def load(self, **options):
        return g3.load(self.to_glb(), **options)


def pack_glb(document, binary):
    text = json.dumps(document).encode()
    text += b" " * (-len(text) % 4)
    body = struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(binary), b"BIN\0") + binary
    return struct.pack("<4sII", b"glTF", 2, 12 + len(body)) + body


def unpack_glb(data):
    """Return the JSON document and the binary chunk of the GLB file `data`."""
    end = 20 + struct.unpack_from("<I", data, 12)[0]
    return json.loads(data[20:end]), data[end + 8 :]


def save_to_bytes(scene, format="glb", **options):
    """Save `scene` in `format` and return the bytes, ignoring export warnings."""
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore", category=g3.Grove3DWarning):
        g3.save(scene, file, format=format, **options)
    return file.getvalue()


def load_baked(scene, **options):
    """Save `scene` and load it without GROVE3D_scene, as other programs would."""
    return g3.load(save_to_bytes(scene, **options), lossless=False)


_VALIDATOR_SCRIPT = """
const fs = require("fs"), path = require("path"), validator = require("gltf-validator");
(async () => {
  const errors = {};
  for (const file of process.argv.slice(1)) {
    const load = async uri => new Uint8Array(fs.readFileSync(path.join(path.dirname(file), decodeURIComponent(uri))));
    const options = {externalResourceFunction: load};
    const report = await validator.validateBytes(new Uint8Array(fs.readFileSync(file)), options);
    const severe = report.issues.messages.filter(message => message.severity == 0).slice(0, 5);
    if (severe.length) errors[path.basename(file)] = severe.map(issue => `${issue.pointer}: ${issue.message}`);
  }
  console.log(JSON.stringify(errors));
})();
"""


def run_validator(paths):
    """Return the Khronos validator's errors for `paths`, keyed by file name."""
    if not shutil.which("node"):
        pytest.skip("Khronos's validator needs node")
    if subprocess.run(["node", "-e", 'require.resolve("gltf-validator")'], capture_output=True).returncode:
        pytest.skip("node finds no gltf-validator: npm install it, and name its node_modules in NODE_PATH")
    result = subprocess.run(["node", "-e", _VALIDATOR_SCRIPT, *map(os.fspath, paths)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)
