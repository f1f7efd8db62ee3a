"""Code that all file formats share: input and output files, parsing, flattening and export warnings."""
