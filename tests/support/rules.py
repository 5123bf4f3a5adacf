"""What the Messages API refuses, by its documentation for current models.

The rules on a tool's schema are from makenotion/notion-mcp-server#341, and that on empty thinking
from myriade-ai/agentlys#320. Those on pictures, and their price, are from
platform.claude.com/docs/en/build-with-claude/vision.
"""

import base64
import io
import json
import re
from functools import cache
from hashlib import sha256

from jsonschema import Draft202012Validator
from PIL import Image

METASCHEMA = Draft202012Validator(Draft202012Validator.META_SCHEMA)


class Refused(Exception):
    pass


def require(condition, message):
    if not condition:
        raise Refused(message)


def uncached(value):
    if isinstance(value, list):
        return [uncached(item) for item in value]
    if isinstance(value, dict):
        return {key: uncached(item) for key, item in value.items() if key != "cache_control"}
    return value


def signatures(body):
    """For each position, the signature of a reply that follows that many messages."""
    running = sha256(json.dumps(uncached([body.get("system"), body.get("tools")])).encode())
    found = [running.hexdigest()]
    for message in body["messages"]:
        running.update(json.dumps(uncached(message), sort_keys=True).encode())
        found.append(running.hexdigest())
    return found


def check(body, issued, paused):
    """`issued` maps a signature to the replies that were sent with it."""
    allowed = {
        "model",
        "max_tokens",
        "messages",
        "system",
        "tools",
        "tool_choice",
        "output_config",
        "stream",
        "thinking",
        "metadata",
    }
    require(body.keys() <= allowed, f"unsupported parameters: {body.keys() - allowed}")
    require(body.get("stream"), "this fake only streams")
    require(
        body.get("tool_choice", {"type": "auto"})["type"] in ("auto", "none"), "forced tool use"
    )
    require(json.dumps(body).count('"cache_control"') <= 4, "more than 4 cache breakpoints")
    if thinking := body.get("thinking"):
        require(thinking["type"] == "adaptive", "thinking.type is not supported for this model")
        require("-4-5" not in body["model"], "adaptive thinking is not supported on this model")
    for tool in body.get("tools", ()):
        check_tool(tool["name"], tool["input_schema"])
    messages = body["messages"]
    require(messages and messages[0]["role"] == "user", "the first message must be the user's")
    require(
        messages[-1]["role"] == "user" or messages[-1]["content"] in paused,
        "assistant prefill is not supported",
    )
    check_files(body)
    pending = []
    # Thinking may be left out of the turns that came before the user last spoke.
    said = (
        at
        for at, m in enumerate(messages)
        if m["role"] == "user" and m["content"][0]["type"] != "tool_result"
    )
    spoke = max(said, default=0)
    for at, (message, signature) in enumerate(zip(messages, signatures(body), strict=False)):
        blocks = message["content"]
        require(
            blocks and all(b["text"].strip() for b in blocks if b["type"] == "text"),
            "empty content",
        )
        require(
            any(block["type"] != "thinking" or block.get("thinking") for block in blocks),
            "each thinking block must contain thinking",
        )
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        require(results == pending, f"tool_use ids {pending} were answered by {results}")
        require(
            all(b["type"] == "tool_result" for b in blocks[: len(results)]),
            "tool results must come first",
        )
        pending = [block["id"] for block in blocks if block["type"] == "tool_use"]
        require(all(re.fullmatch(r"[a-zA-Z0-9_-]+", one) for one in pending), "a bad tool_use id")
        require(not pending or body.get("tools"), "tool_use blocks need tools")
        if signed := [block["signature"] for block in blocks if block["type"] == "thinking"]:
            require(
                set(signed) == {signature}, "thinking block is bound to a different conversation"
            )
            require(uncached(blocks) in issued[signature], "thinking blocks cannot be modified")
        elif message["role"] == "assistant" and at > spoke:
            require(signature not in issued, "thinking blocks were dropped")
    if schema := body.get("output_config", {}).get("format", {}).get("schema"):
        check_schema(schema)
        require(
            json.dumps(schema).count('"anyOf"') <= 16,
            "Schemas contains too many parameters with union types",
        )


def sources(value):
    """Those of a request's pictures and documents."""
    if isinstance(value, dict) and value.get("type") in ("image", "document"):
        yield value["source"]
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from sources(item)


@cache
def picture(data):
    opened = Image.open(io.BytesIO(base64.b64decode(data)))
    return Image.MIME[opened.format], opened.size


def file_tokens(source):
    if source["media_type"] == "application/pdf":
        return 3000 * len(re.findall(rb"/Type\s*/Page\b", base64.b64decode(source["data"])))
    width, height = picture(source["data"])[1]
    return min(-(-width // 28) * -(-height // 28), 4784)


def check_files(body):
    files = list(sources(body["messages"]))
    pictures = [one for one in files if one["media_type"] != "application/pdf"]
    require(sum(len(one["data"]) for one in files) < 32_000_000, "request_too_large")
    require(len(pictures) <= 100, "too many images")
    for source in pictures:
        kind, size = picture(source["data"])
        require(kind == source["media_type"], "image does not match the provided media type")
        require(len(source["data"]) <= 5 * 2**20, "image exceeds 5 MB maximum")
        require(max(size) <= (2000 if len(pictures) > 20 else 8000), "image dimensions exceed max")


@cache
def is_valid(schema):
    return METASCHEMA.is_valid(json.loads(schema))


def check_tool(name, schema):
    require(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name), f"bad tool name: {name}")
    require(schema.get("type") == "object", f"{name}: input_schema.type must be object")
    require(not schema.keys() & {"anyOf", "oneOf", "allOf"}, f"{name}: a union at the top level")
    for key in schema.get("properties", ()):
        require(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", key), f"{name}: bad property key {key}")
    require(is_valid(json.dumps(schema)), f"{name}: JSON schema is invalid for draft 2020-12")


def check_schema(node, also_allowed=()):
    banned = {
        "oneOf",
        "minimum",
        "maximum",
        "minLength",
        "maxLength",
        "maxItems",
        "prefixItems",
    }.difference(also_allowed)
    require(not banned & node.keys(), f"unsupported in a schema: {banned & node.keys()}")
    require(
        node.get("type") != "object" or node.get("additionalProperties") is False, "open object"
    )
    require(node.get("minItems", 0) <= 1, "minItems above 1")
    items = [node["items"]] if "items" in node else []
    for child in (*node.get("properties", {}).values(), *node.get("anyOf", ()), *items):
        check_schema(child, also_allowed)
