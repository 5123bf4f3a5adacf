"""E-mail with its attachments, and web pages that were saved in the same format."""

import email
import email.policy
import re
from email.message import EmailMessage
from pathlib import Path
from typing import cast

from agentrt.core.errors import ToolError, describe
from agentrt.sources.folders import CREDENTIALS, kind_of
from agentrt.sources.formats import dating, read_into
from agentrt.sources.formats.builder import Builder


def read_mail(data: bytes, out: Builder) -> None:
    message = email.message_from_bytes(
        data.removeprefix(b"\xef\xbb\xbf"), policy=email.policy.default
    )
    out.title = str(message["Subject"] or "")
    out.date, out.publisher = dating.iso(str(message["Date"] or "")), str(message["From"] or "")
    _message(message, out)


def read_mbox(data: bytes, out: Builder) -> None:
    for one in re.split(rb"(?m)^From \S+ +\w{3} \w{3} .*\n", data):
        if one.strip():
            inner = Builder(out.source)
            read_mail(re.sub(rb"(?m)^>(?=>*From )", b"", one), inner)
            out.include(inner, inner.title or "No subject")
    out.is_collection = True


def _message(message: EmailMessage, out: Builder) -> None:
    names = ("From", "To", "Cc", "Date", "Subject")
    out.text("\n".join(f"{name}: {message[name]}" for name in names if message[name]))
    _part(message, out)


def _part(part: EmailMessage, out: Builder) -> None:
    inner = Builder(out.source)
    parts = [cast(EmailMessage, one) for one in part.iter_parts()]
    name, content_type = part.get_filename() or "", part.get_content_type()
    if content_type == "message/rfc822":
        _message(part.get_content(), inner)
        out.include(inner, f"Attached message: {part.get_content()['Subject'] or ''}")
    elif content_type == "multipart/alternative" and parts:
        # The same message in several forms, of which HTML keeps the tables.
        _part(
            max(
                parts, key=lambda form: any(p.get_content_subtype() == "html" for p in form.walk())
            ),
            out,
        )
    elif parts:
        for one in parts:
            _part(one, out)
    elif part.get_content_maintype() == "image":
        out.unread["picture"] += 1
    elif name or content_type not in ("text/css", "application/pgp-signature"):
        bodies = {"text/plain": "text", "text/html": "html"}
        kind = kind_of(Path(name)) if name else bodies.get(content_type, "")
        try:
            if kind in ("", "unsupported") or CREDENTIALS.fullmatch(name):
                raise ToolError("files of its kind are not read")
            data = cast(bytes, part.get_payload(decode=True))
            read_into(inner, kind, data, part.get_content_charset() or "")
        except Exception as error:  # one bad attachment must not cost the message
            inner.warnings.append(str(error) if isinstance(error, ToolError) else describe(error))
        if not name:  # the lines of a body have no numbers that a reader could see
            inner.blocks = [block._replace(anchor="") for block in inner.blocks]
        out.include(inner, *([f"Attachment {name or content_type}"] if name or not kind else []))
