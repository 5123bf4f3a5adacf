"""A report before it is laid out. Whatever it asserts is a `Claim`, which is checked by itself.

These types are also the forms that a model fills in, so their docstrings are written for it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from agentrt.agents.research.citations.scales import unit_notes

# In the schema only: one uncited sentence should be vetoed, and not spoil a whole draft.
Ids = Annotated[tuple[str, ...], Field(json_schema_extra={"minItems": 1})]


@dataclass(frozen=True)
class Claim:
    """One sentence, and the ids of the passages that it rests on."""

    text: str
    passages: Ids
    inference: bool = False
    cell: SkipJsonSchema[str] = ""  # in a table, its row and its column

    @property
    def statement(self) -> str:
        """All that it asserts."""
        return f"{self.cell}: {self.text}" if self.cell else self.text


@dataclass(frozen=True)
class Fact:
    """One factual sentence, and the ids of the passages that say so."""

    text: str
    passages: Ids

    def claim(self) -> Claim:
        return Claim(self.text, self.passages)


Paragraph = tuple[Claim, ...]
Change = Callable[[Claim], Claim | None]


@dataclass(frozen=True)
class Row:
    """It has a cell for each column, which is null where the evidence is silent."""

    label: str
    cells: tuple[Claim | None, ...]


@dataclass(frozen=True)
class Table:
    """`subject` stands above the rows' labels, and `columns` above their cells."""

    subject: str
    columns: tuple[str, ...]
    rows: tuple[Row, ...]

    def placed(self) -> "Table":
        """With each cell told where it stands, since "Yes" asserts nothing by itself."""
        shared = unit_notes(self.subject)

        def place(label: str) -> str:
            return label if unit_notes(label) or len(shared) != 1 else f"{label} ({shared[0]})"

        def cells(row: Row) -> tuple[Claim | None, ...]:
            given = (*row.cells, *[None] * len(self.columns))
            return tuple(
                replace(cell, cell=place(f"{row.label}, {column}"))
                if cell and cell.text.strip()
                else None
                for column, cell in zip(self.columns, given, strict=False)
            )

        return replace(self, rows=tuple(Row(row.label, cells(row)) for row in self.rows))

    def with_each(self, change: Change) -> "Table | None":
        rows = [Row(r.label, tuple(cell and change(cell) for cell in r.cells)) for r in self.rows]
        filled = [at for at in range(len(self.columns)) if any(row.cells[at] for row in rows)]
        kept = (Row(r.label, tuple(r.cells[at] for at in filled)) for r in rows if any(r.cells))
        columns = tuple(self.columns[at] for at in filled)
        return Table(self.subject, columns, tuple(kept)) if filled else None


@dataclass(frozen=True)
class Part:
    """Each inner list of `paragraphs` is a paragraph. The table, if any, follows them."""

    subheading: str
    paragraphs: tuple[Paragraph, ...]
    table: Table | None = None

    def placed(self) -> "Part":
        return replace(self, table=self.table and self.table.placed())

    def with_each(self, change: Change) -> "Part | None":
        paragraphs = _paragraphs(self.paragraphs, change)
        table = self.table and self.table.with_each(change)
        return Part(self.subheading, paragraphs, table) if paragraphs or table else None


@dataclass(frozen=True)
class Section:
    heading: str
    parts: tuple[Part, ...]

    def with_each(self, change: Change) -> "Section | None":
        parts = tuple(filter(None, (part.with_each(change) for part in self.parts)))
        return Section(self.heading, parts) if parts else None

    @property
    def claims(self) -> tuple[Claim, ...]:
        return Draft("", (), (), sections=(self,)).claims


@dataclass(frozen=True)
class Draft:
    title: str
    summary: Paragraph
    key_findings: tuple[Claim, ...]
    analysis: tuple[Paragraph, ...] = ()  # what comes before the sections, if there are any
    limitations: tuple[str, ...] = ()
    sections: tuple[Section, ...] = ()

    @property
    def is_long(self) -> bool:
        """Whether it was written from an outline."""
        return any(section.heading for section in self.sections)

    @property
    def claims(self) -> tuple[Claim, ...]:
        found: list[Claim] = []
        self.with_each(found.append)
        return tuple(dict.fromkeys(found))

    def with_each(self, change: Change) -> "Draft":
        """In reading order. A claim that becomes None is left out, with what it leaves empty."""
        return replace(
            self,
            summary=_changed(self.summary, change),
            key_findings=_changed(self.key_findings, change),
            analysis=_paragraphs(self.analysis, change),
            sections=tuple(filter(None, (one.with_each(change) for one in self.sections))),
        )


def _changed(claims: Paragraph, change: Change) -> Paragraph:
    return tuple(filter(None, map(change, claims)))


def _paragraphs(paragraphs: tuple[Paragraph, ...], change: Change) -> tuple[Paragraph, ...]:
    return tuple(filter(None, (_changed(paragraph, change) for paragraph in paragraphs)))
