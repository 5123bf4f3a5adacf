"""Reads files for a message, and fits them to what providers take.

The limits are those of https://platform.claude.com/docs/en/build-with-claude/vision, which are the
tightest. The stored file stays as it was given.
"""

import io
import os
import subprocess
import sys
from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

from agentrt.core.errors import UsageError
from agentrt.core.files import LARGEST_FILE, PDF, File
from agentrt.core.messages import Request

LONGEST_SIDE, LARGEST_PICTURE = 2000, 3_700_000  # pixels, and bytes: 5 MB in base64
MOST_FILES, MOST_PAGES = 50, 100  # in a message
# Claude bills a token for 784 pixels, and OpenAI up to one for 416. A page is a picture and text.
PIXELS_A_TOKEN, LEAST_TOKENS, PAGE_TOKENS = 400, 300, 7000
_COUNT_PAGES = "import sys, pypdfium2; print(len(pypdfium2.PdfDocument(sys.stdin.buffer.read())))"
_pages: dict[bytes, int] = {}  # by digest, since each message of a thread sends its PDFs again
Given = File | str | os.PathLike[str]


def load(given: Iterable[Given] | Given) -> tuple[File, ...]:
    """Raises `UsageError` for any that a model could not be shown."""
    items = [given] if isinstance(given, File | str | bytes | os.PathLike) else list(given)
    if len(items) > MOST_FILES:
        raise UsageError(f"A message may have at most {MOST_FILES} files.")
    files = tuple(item if isinstance(item, File) else _read(item) for item in items)
    if sum(len(file.base64) for file in files) > LARGEST_FILE * 4 / 3 + 4 * len(files):
        raise UsageError(f"A message's files may have {LARGEST_FILE // 10**6} MB in all.")
    pages = 0
    for sent in map(_fitted, files):
        if isinstance(sent, str):
            raise UsageError(sent)
        pages += sent.tokens // PAGE_TOKENS if sent.media_type == PDF else 0
    if pages > MOST_PAGES:
        raise UsageError(f"A message's PDFs may have {MOST_PAGES} pages in all, not {pages}.")
    return files


def _read(path: object) -> File:
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"`files=` takes paths and File objects, not {path!r:.60}.")
    try:
        if Path(path).expanduser().is_fifo():
            raise UsageError(f"{path} is a pipe. Save it to a file first.")
        with Path(path).expanduser().open("rb") as file:
            return File(file.read(LARGEST_FILE + 1), name=Path(path).name)
    except (OSError, ValueError) as error:
        raise UsageError(f"{path} cannot be read: {getattr(error, 'strerror', error)}.") from None


def fitted(request: Request) -> Request:
    """Each file has its `tokens`. The model is told of one that cannot be used."""
    return replace(request, messages=tuple(m.with_files(_fitted) for m in request.messages))


def _fitted(file: File) -> File | str:
    if "fitted" not in vars(file):  # kept on the file, since it is sent again at every turn
        try:
            sent, tokens = _pdf(file) if file.media_type == PDF else _picture(file)
            vars(sent := copy(sent))["tokens"] = tokens
            vars(file)["fitted"] = sent
        except ValueError as error:
            vars(file)["fitted"] = f"{file!r} cannot be shown: {error}."
    found: File | str = vars(file)["fitted"]
    return found


def _pdf(file: File) -> tuple[File, int]:
    key = sha256(file.base64.encode()).digest()
    pages = _pages[key] = _pages.get(key) or _count_pages(file)
    if pages > MOST_PAGES:
        raise ValueError(f"it has {pages:,} pages, and the limit is {MOST_PAGES}")
    return file, pages * PAGE_TOKENS


def _count_pages(file: File) -> int:
    """In a process of its own, since the library can crash, and cannot be used from threads."""
    try:
        counted = subprocess.run(
            [sys.executable, "-P", "-c", _COUNT_PAGES],
            input=file.data,
            capture_output=True,
            timeout=120,
            check=True,
            start_new_session=True,  # or Ctrl-C would make a good file look damaged
        )
    except subprocess.SubprocessError:
        raise ValueError("it is damaged, or needs a password") from None
    return int(counted.stdout)


def _picture(file: File) -> tuple[File, int]:
    from PIL import Image, ImageOps

    try:
        with Image.open(io.BytesIO(data := file.data)) as opened:
            opened.load()
            turned = opened.getexif().get(0x0112, 1) != 1  # as a phone's photograph often is
            picture = ImageOps.exif_transpose(opened)
    except (OSError, SyntaxError, Image.DecompressionBombError):
        raise ValueError("it is damaged, or has far too many pixels") from None
    if turned or max(picture.size) > LONGEST_SIDE or len(data) > LARGEST_PICTURE:
        picture = picture.convert("RGBA")
        picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
        flat = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)
        flat.convert("RGB").save(smaller := io.BytesIO(), "JPEG", quality=88)
        file = File(smaller.getvalue(), name=file.name)
    return file, LEAST_TOKENS + picture.width * picture.height // PIXELS_A_TOKEN
