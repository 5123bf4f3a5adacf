"""An MCP server that says exactly what it is told to: a JSON list of tools, then of answers."""

import json
import sys

tools, answers = map(json.loads, sys.argv[1:])
for message in map(json.loads, sys.stdin):
    parameters = message.get("params", {})
    match message["method"]:
        case "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "c", "version": "1"}}
            reply = {"result": about | {"protocolVersion": "2025-06-18"}}
        case "tools/list":
            reply = {"result": {"tools": tools}}
        case "tools/call":
            echo = {"content": [{"type": "text", "text": json.dumps(parameters["arguments"])}]}
            reply = answers.get(parameters["name"], {"result": echo})
        case _:
            reply = {"error": {"code": -32601, "message": "No such method."}}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"]} | reply), flush=True)
