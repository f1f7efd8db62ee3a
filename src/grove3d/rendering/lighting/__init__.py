"""Light tables, per-object light assignment, shadow maps and IBL prefiltering."""
