"""Judges what a tool's error says about whether its side effect happened.

Invariant: an effect may have happened, unless the error is known to say that it did not. Errors are
known by the names of their classes, so that no library has to be imported.
"""

import re

from agentrt.core.errors import InDoubt, ToolError, causes, direct_causes

# No connection was made, so nothing was sent.
_UNSENT = {
    *("ConnectionRefusedError", "gaierror", "SSLCertVerificationError"),  # standard library
    *("NewConnectionError", "ConnectError", "ClientConnectorError", "LocalProtocolError"),
    "EndpointConnectionError",  # botocore
}
# These say no more than the error that they wrap.
_WRAPPERS = {"URLError", "MaxRetryError", "ConnectionError", "APIConnectionError", "ExceptionGroup"}
# The connection broke after the request may have been sent. This list only hastens the question to
# a person, who would otherwise be asked when the call is asked for again.
_DROPPED = {
    *("ConnectionResetError", "ConnectionAbortedError", "BrokenPipeError"),  # sockets
    *("SSLEOFError", "IncompleteRead", "IncompleteReadError", "BadStatusLine"),  # standard library
    *("SMTPServerDisconnected", "CancelledError"),
    *("ProtocolError", "ChunkedEncodingError", "ContentDecodingError", "RetryError"),  # requests
    *("ReadError", "WriteError", "RemoteProtocolError", "DecodingError"),  # httpx
    *("ServerDisconnectedError", "ClientPayloadError", "ClientOSError"),  # aiohttp
    "ConnectionClosedError",  # botocore
}
# A client that was made on another event loop can send its request, and then fails to read.
_WRONG_LOOP = r"different (event )?loop|[Ee]vent loop is closed"
_STATUS = ("status", "status_code", "http_status", "code")


def proves_no_effect(error: BaseException) -> bool:
    """Say whether an error is the tool's own word that it did nothing, or was never sent.

    A `ToolError` that only rewords another error knows no more than that error does.
    """
    if not isinstance(error, ToolError):
        # Any other error behind it may have come from an earlier request, which was sent.
        behind = (
            isinstance(one, OSError) or _names(one) & (_UNSENT | _WRAPPERS) for one in causes(error)
        )
        return _was_never_sent(error) and all(behind)
    reworded = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return reworded is None or 400 <= _status_of(reworded) < 500 or proves_no_effect(reworded)


def is_lost_reply(error: BaseException) -> bool:
    """Say whether there is a timeout, a dropped connection or a 5xx, however it is wrapped."""
    return any(map(_is_lost_reply, causes(error)))


def _was_never_sent(error: BaseException, depth: int = 0) -> bool:
    if _names(error) & _UNSENT:
        return True
    wrapped = direct_causes(error) if type(error).__name__ in _WRAPPERS and depth < 9 else []
    return bool(wrapped) and all(_was_never_sent(one, depth + 1) for one in wrapped)


def _is_lost_reply(error: BaseException) -> bool:
    names = _names(error)
    lost = bool(names & _DROPPED) or any("Timeout" in name for name in names)
    lost |= isinstance(error, RuntimeError) and bool(re.search(_WRONG_LOOP, str(error)))
    is_server_error = 500 <= _status_of(error) < 600
    return isinstance(error, InDoubt) or (lost and not names & _UNSENT) or is_server_error


def _names(error: BaseException) -> set[str]:
    return {kind.__name__ for kind in type(error).__mro__}


def _status_of(error: BaseException) -> int:
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore
        statuses = iter([response.get("ResponseMetadata", {}).get("HTTPStatusCode")])
    else:
        statuses = (getattr(one, name, None) for one in (error, response) for name in _STATUS)
    return next((status for status in statuses if isinstance(status, int)), 0)
