"""glTF export: bakes a scene's appearance and animation into a standard glTF document."""
