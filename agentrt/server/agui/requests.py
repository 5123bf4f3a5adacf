"""Reads what an AG-UI client sends."""

import json
from base64 import b64decode
from itertools import count
from typing import Any

from ag_ui import core as ag
from pydantic import ValidationError

from agentrt.core.errors import UsageError
from agentrt.core.files import File
from agentrt.core.structured import problems
from agentrt.server.errors import Refused

MOST_OBJECTS = 50_000  # in a body, which holds a client's whole history. Checking them is slow


def parsed(body: bytes) -> ag.RunAgentInput:
    objects = count(1)

    def counted(one: dict[str, Any]) -> dict[str, Any]:
        if next(objects) > MOST_OBJECTS:
            raise Refused(413, f"The request has over {MOST_OBJECTS:,} objects. Send less history.")
        return one

    try:
        return ag.RunAgentInput.model_validate(json.loads(body, object_hook=counted))
    except ValidationError as error:
        raise Refused(422, f"The request does not fit AG-UI: {problems(error)}.") from None
    except (ValueError, RecursionError):
        raise Refused(422, "The request is not JSON, or is nested too deeply.") from None


def contents(message: ag.Message) -> tuple[str, list[File]]:
    assert isinstance(message, ag.UserMessage)
    texts, files = [], []
    for part in [message.content] if isinstance(message.content, str) else message.content:
        if isinstance(part, str | ag.TextPart):
            texts.append(part if isinstance(part, str) else part.text)
        elif not isinstance(part.source, ag.DataSource):
            raise UsageError("Send a file's data. The server fetches no address for a client.")
        else:
            try:
                files.append(File(b64decode(part.source.value), part.source.mime_type))
            except ValueError:
                raise UsageError("A file's data is not base64.") from None
    return "\n\n".join(texts), files
