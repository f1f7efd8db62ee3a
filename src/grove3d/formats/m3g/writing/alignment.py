"""Export of node alignment.

An M3G file cannot contain a reference cycle, so a proxy node replaces any target that would close one.
"""

from grove3d.core.object_graph import iter_reachable
from grove3d.formats.m3g import schema
from grove3d.formats.m3g.fields import M3GRecord
from grove3d.formats.m3g.writing.context import M3GExportContext
from grove3d.scene.node import Node


def link_alignments(
    context: M3GExportContext,
    aligned_nodes: list[tuple[Node, schema.Node]],
    records: dict[Node, schema.Node],
    parents: dict[schema.Node, schema.Group],
) -> None:
    """Set `alignment` on each record of `aligned_nodes`.

    `records` maps nodes to records, and `parents` records to their groups.
    """
    proxies: dict[schema.Node, schema.Node] = {}

    def resolve_reference(reference: Node | None, aligned_record: schema.Node) -> schema.Node | None:
        if (target := None if reference is None else records.get(reference)) is None:
            context.export_warnings.add_if({"alignment to nodes outside the scene": reference is not None})
            return None
        if target not in proxies and aligned_record in iter_reachable(target, M3GRecord.list_references):  # type: ignore[arg-type]
            proxies[target] = proxy = schema.Group()
            if not isinstance(proxy_parent := target, schema.Group):  # use a sibling with the same transform
                proxy_parent, proxy.trs, proxy.matrix = parents[target], target.trs, target.matrix
                proxy.tracks = [
                    track for track in target.tracks if track.property in ("TRANSLATION", "ORIENTATION", "SCALE")
                ]
            proxy_parent.children = [*proxy_parent.children, proxy]
        return proxies.get(target, target)

    for node, record in aligned_nodes:
        z_reference = resolve_reference(node.z_reference, record)
        y_reference = resolve_reference(node.y_reference, record)
        # M3G rejects this, and Y would have no effect
        has_same_target = z_reference is y_reference and node.z_target == node.y_target
        record.alignment = node.z_target, "none" if has_same_target else node.y_target, z_reference, y_reference
