"""Pools that reuse per-frame workspaces and output arrays."""
