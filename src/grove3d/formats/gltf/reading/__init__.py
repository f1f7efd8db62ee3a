"""glTF import: converts a document to a scene."""
