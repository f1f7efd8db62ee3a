"""Vertex and index data that shapes can share, and the tools that generate and deform it."""
