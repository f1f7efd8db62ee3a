"""Conversion of any scene to M3G records that phone loaders accept."""
