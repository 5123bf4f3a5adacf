"""Rewrites a JSON schema into the subset that providers enforce.

What is dropped still holds: the full schema is in the prompt, and the reply is validated here.
"""

import json
import math
from functools import lru_cache
from typing import Any

MOST_ITEMS = 20  # llama.cpp unrolls a bound into its grammar, and refuses one that gets large
_KEPT = ("type", "description", "enum", "const")


class _NotExpressible(Exception):
    pass


@lru_cache(maxsize=256)
def strict(schema: str, *, max_items: bool = False) -> dict[str, Any] | None:
    """None if enforcing it would forbid valid answers: open dicts, `Any`, recursion."""
    root = json.loads(schema)

    def rewrite(node: Any, seen: tuple[str, ...]) -> dict[str, Any]:
        if not isinstance(node, dict) or node.get("$ref") in seen or "prefixItems" in node:
            raise _NotExpressible
        result = {key: node[key] for key in _KEPT if key in node}
        if reference := node.get("$ref"):
            return rewrite(root["$defs"][reference.rpartition("/")[2]], (*seen, reference)) | result
        if choices := node.get("anyOf") or node.get("oneOf"):
            return result | {"anyOf": [rewrite(choice, seen) for choice in choices]}
        if node.get("type") == "array":
            if node.get("minItems"):
                result["minItems"] = 1  # the only bound that every provider takes
            if max_items and node.get("maxItems", math.inf) <= MOST_ITEMS:
                result["maxItems"] = node["maxItems"]
            return result | {"items": rewrite(node.get("items"), seen)}
        if "properties" in node:
            properties = {name: rewrite(part, seen) for name, part in node["properties"].items()}
            return result | {
                "properties": properties,
                "required": list(properties),
                "additionalProperties": False,
            }
        if node.get("type") == "object" or not result.keys() - {"description"}:
            raise _NotExpressible
        return result

    try:
        return rewrite(root, ())
    except _NotExpressible:
        return None
