"""The date and the publisher that a document states for itself.

A wrong date is worse than none. So a file's properties, which say when it was last saved or
printed, are not used, and nor is a copyright line or a date that the text only mentions.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date
from pathlib import PurePosixPath
from typing import Any

from agentrt.sources import dates
from agentrt.sources.passages import Block
from agentrt.sources.words import plain_digits

TOP, BOTTOM = 8, 3  # lines in which a document gives its own date
LONGEST_LINE = 300
_LABELS = (
    r"lastmod|(?:last|date)[_-]?(?:modified|updated|published)(?:_at)?|(?:updated|modified)_(?:at|on)|"
    r"updated|modified|revised|edited|reviewed|published|posted|issued|effective(?: date)?"
    r"|dated?(?: of (?:issue|publication|revision))?|stand|datum|aktualisiert|veröffentlicht"
    r"|mise? à jour|publié|fecha|actualizado|publicado|data|дата|обновлено"
    r"|(?:最后|最終)?(?:更新|修订|修改|发布|生效|公開)(?:日期|时间|日|于)?|日期"
    r"|(?:آخر )?تحديث|التاريخ|تاريخ (?:النشر|التحديث|الإصدار)"
)
_LABELLED = re.compile(
    # A label begins a line or a field. Markdown joins lines, so one with a colon may follow any.
    r"(?i)(?:^|[|·•,;(] ?|(?<=\d) |(?=(?-i:Last|Updated|Revised|Published|Effective)[\w ]{0,10}:))"
    rf"(?:this \w+ (?:was )?)?(?:last |first |zuletzt |derni[eè]re )?(?:{_LABELS})"
    r"(?: (?:on|am|le|el|from|as of))?[ :：]+"
    r"(?=(?:\w+, )?(?:[^\W\d]+\.? )?\d)"  # at most a weekday and a month come first
    r"(?P<date>[^|·•;]{0,30}?\d{4}(?:[-/.年]\d\d?(?:[-/.月]\d\d?)?[月日]?)?+)"
    r"(?![),]? (?-i:[a-z]{2,} [a-z]))"  # or it is part of a sentence about something else
)
# Words such as "Data" and "Stand" may come before a year without being a label.
_YEAR_ALONE = re.compile(
    r"(?i)(?:last |first )?(?:updated|modified|revised|published)(?: in)?[ :]+((?:19|20)\d\d)\.?"
)
_DATED = (
    "article:modified_time og:updated_time datemodified dcterms.modified article:published_time "
    "datepublished citation_publication_date citation_date dcterms.date dc.date date"
).split()
_PUBLISHED_BY = "og:site_name citation_publisher dcterms.publisher dc.publisher publisher".split()


def of_page(root: Any) -> tuple[str, str]:
    """From the metadata of a page whose scripts are still in it."""
    fields = {
        (meta.get("property") or meta.get("name") or meta.get("itemprop") or "").lower(): content
        for meta in reversed(root.xpath("//meta[@content]"))
        if (content := meta.get("content").strip())
    }
    linked = " ".join(root.xpath("//script[@type = 'application/ld+json']/text()"))
    for name, value in re.findall(r'"(date(?:Modified|Published))"\s*:\s*"([^"]{4,40})"', linked):
        fields.setdefault(name.lower(), value)
    if named := re.search(r'"publisher"\s*:\s*\{[^{}]{0,300}?"name"\s*:\s*"([^"\\]+)"', linked):
        fields.setdefault("publisher", named[1])
    stated = (iso(fields[name]) for name in _DATED if name in fields)
    publishers = (fields[name] for name in _PUBLISHED_BY if name in fields)
    return next(filter(None, stated), ""), next(publishers, "")


def of_text(blocks: Sequence[Block], name: str) -> str:
    """From a labelled line at either end, a line at the top that is only a date, or the name."""
    top, bottom = list(_lines(blocks[:TOP]))[:TOP], list(_lines(blocks[-BOTTOM:]))[-BOTTOM:]
    # Several dates on lines of their own are a diary's or a timetable's.
    alone = [found for line in top if (found := iso(line, alone=True))]
    in_name = re.search(r"(?<!\d)\d{4}-\d\d-\d\d(?!\d)", PurePosixPath(name).stem)
    return (
        labelled(top + bottom)
        or (alone[0] if len(alone) == 1 else "")
        or (iso(in_name[0]) if in_name else "")
    )


def labelled(lines: Sequence[str]) -> str:
    """The latest date that one of these lines gives with a label."""
    found = [iso(one["date"]) for line in lines for one in _LABELLED.finditer(line[:LONGEST_LINE])]
    found += [year[1] for year in map(_YEAR_ALONE.fullmatch, lines) if year]
    return max(found, default="")


def without_date(text: str) -> str:
    """Less any line that only says when the document was written or changed."""
    lines = text.split("\n")
    return "\n".join(line for line in lines if not _LABELLED.fullmatch(line.strip(" .")))


def _lines(blocks: Sequence[Block]) -> Iterator[str]:
    lines = (line for block in blocks if not block.code for line in block.text.split("\n"))
    return (" ".join(line.split()) if len(line) <= LONGEST_LINE else "" for line in lines)


def iso(text: str, *, alone: bool = False) -> str:
    """The one date in a text, as far as it is sure: 2024-03-05, 2024-03 or 2024."""
    text = plain_digits(text)
    if not (years := re.findall(r"(?<![\d+-])(?:19|20)\d\d(?!\d)|(?<=\d-)20\d\d\b", text)):
        return ""
    found, rest = dates.dates(text)
    if not (found or alone) and re.search(r"[^\W\d]{3}", text):
        found, rest = dates.dates(text, foreign=True)
    if len(found) != 1 or (alone and re.search(r"[^\W年]", rest.replace(years[0], "", 1))):
        return ""
    readings = []
    for month, day in found[0].days:
        with suppress(ValueError):
            readings.append(date(int(years[0]), month, day or 1).isoformat()[: 10 if day else 7])
    if len(readings) > 1 and (dotted := re.match(r"(\d+)\. ?(\d+)", found[0].written)):
        return f"{years[0]}-{int(dotted[2]):02}-{int(dotted[1]):02}"  # the day is always first
    return years[0] if len(readings) > 1 else "".join(readings)
