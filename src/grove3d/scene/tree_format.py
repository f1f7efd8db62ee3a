"""Formatting a scene graph as an indented text tree."""

from grove3d.scene.node import Node

_MAX_INDENT_DEPTH = 40
"""Deeper nodes show their depth as a number, since indentation makes the output quadratic in chain length."""


def format_tree(root: Node) -> str:
    lines, visited = [], set()
    stack = [(root, "", "", 0)]
    while stack:
        node, prefix, indent, depth = stack.pop()
        if node in visited:
            lines.append(f"{prefix}{node!r}, as above")
            continue
        visited.add(node)
        lines.append(f"{prefix}{node!r}")
        for reverse_index, child in enumerate(reversed(list(node._get_child_nodes()))):
            if depth >= _MAX_INDENT_DEPTH:
                stack.append((child, f"{indent}[{depth + 1}] ", indent, depth + 1))
            else:
                branch, continuation = ("|- ", "|  ") if reverse_index else ("`- ", "   ")
                stack.append((child, indent + branch, indent + continuation, depth + 1))
    return "\n".join(lines)
