"""Ancestor queries on a glTF node hierarchy, given as a mapping from each node's index to its parent's."""

from collections.abc import Iterable, Iterator, Mapping


def iter_ancestry(node_index: int | None, parents: Mapping[int, int]) -> Iterator[int]:
    """Yield `node_index` and its ancestors, ending with its root. Yield nothing for None."""
    while node_index is not None:
        yield node_index
        node_index = parents.get(node_index)


def find_common_ancestor(node_indices: Iterable[int], parents: Mapping[int, int]) -> int | None:
    """Return the lowest common ancestor of `node_indices`, which may be one of them, or None if there is none."""
    remaining = iter(node_indices)
    chain = list(iter_ancestry(next(remaining, None), parents))
    heights, max_height = {node_index: height for height, node_index in enumerate(chain)}, 0
    for node_index in remaining:
        path = []
        for ancestor in iter_ancestry(node_index, parents):
            if ancestor in heights:
                break
            path.append(ancestor)
        else:
            return None
        heights.update(dict.fromkeys(path, heights[ancestor]))  # the height at which the path joins the chain
        max_height = max(max_height, heights[ancestor])
    return chain[max_height] if chain else None
