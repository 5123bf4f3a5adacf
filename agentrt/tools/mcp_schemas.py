"""Mends an MCP tool's schema, since a provider refuses a whole request for one odd tool."""

import re
from typing import Any

_COMBINERS = ("allOf", "anyOf", "oneOf")
_REFUSED_AT_TOP = (*_COMBINERS, "$ref", "not", "enum", "const", "if", "then", "else")
_MAPS = ("properties", "patternProperties", "$defs", "definitions")
_NESTED = (*_COMBINERS, "items", "prefixItems", "additionalProperties", "not")


def mended(schema: Any) -> tuple[dict[str, Any], dict[str, str]]:
    """The schema, and for each parameter that had to be renamed, the name that the server knows.

    A rule that is dropped still holds, as the server checks its arguments. Raises ValueError.
    """
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import SchemaError

    try:
        root = _modern(schema)
        properties, required = _parameters(root, root)
        names = _legal_names(list(properties))
        top = {key: value for key, value in root.items() if key not in _REFUSED_AT_TOP}
        top |= {"type": "object", "properties": {names[n]: part for n, part in properties.items()}}
        if required or "required" in top:
            top["required"] = [names[name] for name in properties if name in required]
        Draft202012Validator.check_schema(top)
    except SchemaError as error:
        raise ValueError(f"its schema is not valid at {error.json_path}: {error.message}") from None
    except (TypeError, LookupError, AttributeError, RecursionError):
        raise ValueError("its schema is malformed") from None
    return top, {new: old for old, new in names.items() if new != old}


def _parameters(node: dict[str, Any], root: dict[str, Any]) -> tuple[dict[str, Any], set[str]]:
    """Every parameter of any alternative, and those that all alternatives require."""
    properties, required = dict(node.get("properties") or {}), set(node.get("required") or ())
    groups = [(key, node[key]) for key in _COMBINERS if node.get(key)]
    if reference := node.get("$ref"):
        target: Any = root
        for name in reference.split("/")[1:]:
            target = target[name]
        groups.append(("allOf", [target]))
    for key, alternatives in groups:
        parts = [_parameters(alternative, root) for alternative in alternatives]
        for name in dict.fromkeys(name for found, _ in parts for name in found):
            forms = [found[name] for found, _ in parts if name in found]
            forms = [form for at, form in enumerate(forms) if form not in forms[:at]]
            either = {"anyOf": forms} if key != "allOf" and forms[1:] else forms[0]
            properties.setdefault(name, either)
        needed = [names for _, names in parts]
        required |= set.union(*needed) if key == "allOf" else set.intersection(*needed)
    return properties, required


def _legal_names(names: list[str]) -> dict[str, str]:
    legal = {name: name for name in names if re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name)}
    for name in (name for name in names if name not in legal):
        base = new = re.sub(r"[^a-zA-Z0-9_.-]+", "_", name).strip("_")[:60] or "parameter"
        while new in legal.values():
            new = f"{base}_{len(legal) + len(new)}"
        legal[name] = new
    return legal


def _modern(node: Any) -> Any:
    """In the draft of 2020, which Claude demands, and with `items`, which OpenAI does."""
    if isinstance(node, list):
        return [_modern(item) for item in node]
    if not isinstance(node, dict):
        return node
    node = {key: value for key, value in node.items() if key != "$schema"}
    if isinstance(node.get("items"), list):
        node["prefixItems"], node["items"] = node["items"], {}
    if node.get("type") == "array":
        node.setdefault("items", {})
    if not isinstance(node.get("required", []), list):
        del node["required"]
    if isinstance(node.get("pattern"), str) and not _compiles(node["pattern"]):
        del node["pattern"]  # JavaScript's syntax has more than Python's
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(flag), bool) and node.pop(flag) and bound in node:
            node[flag] = node.pop(bound)
    for key in node.keys() & _NESTED:
        node[key] = _modern(node[key])
    for key in node.keys() & _MAPS:
        node[key] = {name: _modern(part) for name, part in (node[key] or {}).items()}
    return node


def _compiles(pattern: str) -> bool:
    try:
        return bool(re.compile(pattern))
    except re.error:
        return False
