"""The draw list: scene table rows as sorted draw items and batches, updated incrementally."""
