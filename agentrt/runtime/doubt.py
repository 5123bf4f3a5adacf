"""Whether an error from a tool with side effects leaves it unknown if the effect happened.

Errors are known by the names of their classes, so that no HTTP library has to be imported.
"""

import re

from agentrt.core.errors import InDoubt, causes

# The connection broke after the request may have been sent.
_DROPPED = {
    *("ConnectionResetError", "ConnectionAbortedError", "BrokenPipeError"),  # sockets
    *("SSLEOFError", "IncompleteRead", "IncompleteReadError", "BadStatusLine"),  # standard library
    *("SMTPServerDisconnected", "CancelledError"),
    *("ProtocolError", "ChunkedEncodingError", "ContentDecodingError", "RetryError"),  # requests
    *("ReadError", "WriteError", "RemoteProtocolError", "DecodingError"),  # httpx
    *("ServerDisconnectedError", "ClientPayloadError", "ClientOSError"),  # aiohttp
    "ConnectionClosedError",  # botocore
}
# These inherit from one of those or from a timeout, but mean that nothing was sent.
_UNSENT = {"ClientConnectorError", "LocalProtocolError", "NewConnectionError"}
# A client that was made on another event loop can send its request, and then fails to read.
_WRONG_LOOP = r"different (event )?loop|[Ee]vent loop is closed"
_STATUS = ("status", "status_code", "http_status", "code")


def leaves_doubt(error: BaseException) -> bool:
    """A timeout, a dropped connection or a 5xx, however it is wrapped."""
    return any(map(_doubtful, causes(error)))


def _doubtful(error: BaseException) -> bool:
    names = {kind.__name__ for kind in type(error).__mro__}
    lost = bool(names & _DROPPED) or any("Timeout" in name for name in names)
    lost |= isinstance(error, RuntimeError) and bool(re.search(_WRONG_LOOP, str(error)))
    return isinstance(error, InDoubt) or (lost and not names & _UNSENT) or _is_server_error(error)


def _is_server_error(error: BaseException) -> bool:
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore
        statuses = iter([response.get("ResponseMetadata", {}).get("HTTPStatusCode")])
    else:
        statuses = (getattr(one, name, None) for one in (error, response) for name in _STATUS)
    status = next((status for status in statuses if isinstance(status, int)), 0)
    return 500 <= status < 600
