"""E-books: their chapters are HTML files in an archive."""

import io
import posixpath
import zipfile
from urllib.parse import unquote

from lxml import etree

from agentrt.core.errors import ToolError
from agentrt.sources.formats import dating
from agentrt.sources.formats.builder import Builder
from agentrt.sources.formats.html import read_html
from agentrt.sources.formats.text import decode

_PARSER = etree.XMLParser(resolve_entities=False)


def read_epub(data: bytes, out: Builder) -> None:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        container = etree.fromstring(archive.read("META-INF/container.xml"), _PARSER)
        path = container.find(".//{*}rootfile").get("full-path")
        package = etree.fromstring(archive.read(path), _PARSER)
        locks = "META-INF/encryption.xml"
        encrypted = archive.read(locks) if locks in archive.namelist() else b""
        files = {item.get("id"): item.get("href") for item in package.iter("{*}item")}
        styles = "".join(decode(archive.read(n)) for n in archive.namelist() if n.endswith(".css"))
        for entry in package.iter("{*}itemref"):
            name = files[entry.get("idref")]
            if name.encode() in encrypted:
                raise ToolError("it is encrypted")
            name = posixpath.normpath(posixpath.join(posixpath.dirname(path), unquote(name)))
            chapter = Builder(out.source)
            read_html(f"{decode(archive.read(name))}<style>{styles}</style>", chapter)
            out.include(chapter)
        out.title = package.findtext(".//{*}title") or ""
        out.date = dating.iso(package.findtext(".//{*}date") or "")
        out.publisher = package.findtext(".//{*}publisher") or ""
