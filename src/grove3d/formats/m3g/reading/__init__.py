"""Conversion of decoded M3G records to scene objects with M3G's semantics."""
