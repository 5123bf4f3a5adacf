"""A Messages API that costs next to nothing, so that the client's cost shows. It prints its port.

POST /TURNS/LATENCY/v1/messages calls the tool `page` until that many turns are over, then answers.
"""

import asyncio
import json
import random
import resource

MODEL = "claude-sonnet-5-5"


def events(turn, last):
    if last:
        block = {"type": "text", "text": ""}
        deltas = [{"type": "text_delta", "text": word} for word in ("It ", "is ", "done.")]
    else:
        block = {"type": "tool_use", "id": f"toolu_{turn}", "name": "page", "input": {}}
        parts = ('{"n"', ": ", f"{turn}}}")
        deltas = [{"type": "input_json_delta", "partial_json": part} for part in parts]
    usage = {"input_tokens": 600 * turn + random.randrange(500), "output_tokens": 1}
    message = {"id": f"msg_{turn}", "type": "message", "role": "assistant", "model": MODEL}
    stop = {"stop_reason": "end_turn" if last else "tool_use", "stop_sequence": None}
    return [
        {"type": "message_start", "message": message | {"content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": stop,
            "usage": {"output_tokens": random.randrange(20, 400)},
        },
        {"type": "message_stop"},
    ]


async def serve(reader, writer):
    while not reader.at_eof():
        try:
            head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
        except (asyncio.IncompleteReadError, ConnectionError):
            break
        body = await reader.readexactly(int(head.split("content-length:")[1].split()[0]))
        assert b'"stream":true' in body, "every contender streams"
        turns, latency = head.split()[1].split("/")[1:3]
        turn = body.count(b'"tool_result"') + 1
        await asyncio.sleep(float(latency))
        reply = "".join(
            f"event: {event['type']}\ndata: {json.dumps(event)}\n\n"
            for event in events(turn, turn == int(turns))
        )
        headers = f"content-type: text/event-stream\r\ncontent-length: {len(reply)}"
        writer.write(f"HTTP/1.1 200 OK\r\n{headers}\r\n\r\n{reply}".encode())
    writer.close()


def allow_many_connections():
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)


async def main():
    allow_many_connections()
    server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=2048, limit=2**20)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
