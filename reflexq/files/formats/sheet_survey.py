"""Looks through a workbook's XML for what calamine does not tell.

calamine allocates any sheet's whole rectangle, and gives an error or an uncalculated formula as an
empty cell, 007 as 7 and 50% as 0.5.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple
from xml.etree import ElementTree
from zipfile import ZipFile

from reflexq.files.formats import limits
from reflexq.pipelines.errors import InputError

_REMEDY = "Save the sheet as CSV, which has no such limit."
_SHARED_STRINGS = "xl/sharedStrings.xml"
_REFERENCE = re.compile(r"([A-Za-z]+)(\d+)")
_PERCENT = re.compile(r"0(\.0+)?%")
_BUILT_IN_FORMATS = {"9": "0%", "10": "0.00%"}


class CellOverride(NamedTuple):
    text: str = ""
    fault: str | None = None


class Survey:
    def __init__(self, archive: ZipFile, name: str) -> None:
        self._archive, self._name = archive, name
        if sum(entry.file_size for entry in archive.infolist()) > limits.WORKBOOK_BYTES:
            raise limits.too_large(name, limits.WORKBOOK_BYTES, _REMEDY)
        if "xl/workbook.xml" not in archive.namelist():
            raise InputError(f"{name} is a zip file, but no xlsx workbook. Unpack or convert it.")
        # The stated sizes are true only if the checksums are.
        if damaged := archive.testzip():
            raise InputError(f"{name} is damaged, in its part {damaged}.")
        self._formats = self._number_formats()
        has_shared = _SHARED_STRINGS in archive.namelist()
        self._lengths = list(self._shared_lengths()) if has_shared else []

    def overrides(self, sheet: str) -> dict[int, dict[int, CellOverride]]:
        """By row and column, from 1. Raises `InputError` for a sheet that is too large."""
        place = f'{self._name}, sheet "{sheet}"'
        found: dict[int, dict[int, CellOverride]] = defaultdict(dict)
        height = width = size = 0
        for row, column, cell in self._cells(sheet):
            height, width = max(height, row), max(width, column)
            if height * width > limits.SHEET_CELLS:
                raise InputError(
                    f"{place} spans more than the limit of {limits.SHEET_CELLS:,} cells, by its "
                    f"cell {cell.get('r', '')}. Delete stray cells, or save it as CSV."
                )
            parts = {_tag(part): part.text or "" for part in cell}
            size += self._lengths[int(parts["v"])] if cell.get("t") == "s" and parts.get("v") else 0
            if size > limits.WORKBOOK_BYTES:
                raise limits.too_large(place, limits.WORKBOOK_BYTES, _REMEDY)
            if override := self._override(cell, parts.get("v", ""), "f" in parts):
                found[row][column] = override
        return found

    def _cells(self, sheet: str) -> Iterator[tuple[int, int, ElementTree.Element]]:
        """Streams each cell that is not empty, with its row and column."""
        row = column = 0
        with self._archive.open(self._part_of(sheet)) as file:
            for event, element in ElementTree.iterparse(file, ("start", "end")):
                if (event, tag := _tag(element)) == ("start", "row"):
                    row, column = int(element.get("r", row + 1)), 0
                elif (event, tag) == ("end", "c"):
                    column += 1
                    if found := _REFERENCE.fullmatch(element.get("r", "")):
                        row, column = int(found[2]), _column_number(found[1])
                    if len(element):
                        yield row, column, element
                if event == "end" and tag in ("c", "row"):
                    element.clear()

    def _override(
        self, cell: ElementTree.Element, value: str, is_formula: bool
    ) -> CellOverride | None:
        kind = cell.get("t", "n")
        if is_formula and (kind == "e" or (not value and kind != "str")):
            outcome = f"gives {value}" if value else "has never been calculated"
            return CellOverride(
                fault=f"the formula in {cell.get('r', 'a cell')} {outcome}. Mend it and save "
                "the workbook from a spreadsheet or, if it is meant as text, put ' before it."
            )
        if kind == "e":
            return CellOverride(value)
        style = int(cell.get("s", 0))
        code = self._formats[style] if kind == "n" and value and style < len(self._formats) else ""
        if len(code) > 1 and not code.strip("0") and value.isdigit():
            return CellOverride(value.zfill(len(code)))
        if kind == "n" and len(value) > 15 and value.isdigit():
            return CellOverride(value)
        if _PERCENT.fullmatch(code):
            return CellOverride(f"{Decimal(f'{100 * float(value):.15g}'):f}%")
        return None

    def _part_of(self, sheet: str) -> str:
        [link] = (
            value
            for one in self._find("xl/workbook.xml", "{*}sheets/{*}sheet")
            for key, value in one.items()
            if one.get("name") == sheet and key.endswith("}id")
        )
        links = self._find("xl/_rels/workbook.xml.rels", "*")
        [target] = (one.attrib["Target"] for one in links if one.get("Id") == link)
        return posixpath.normpath(posixpath.join("/xl", target)).lstrip("/")

    def _number_formats(self) -> list[str]:
        own = self._find("xl/styles.xml", "{*}numFmts/{*}numFmt")
        codes = {one.get("numFmtId", ""): one.get("formatCode", "") for one in own}
        codes = _BUILT_IN_FORMATS | codes
        styles = self._find("xl/styles.xml", "{*}cellXfs/{*}xf")
        return [codes.get(style.get("numFmtId", ""), "") for style in styles]

    def _shared_lengths(self) -> Iterator[int]:
        with self._archive.open(_SHARED_STRINGS) as file:
            for _, element in ElementTree.iterparse(file):
                if _tag(element) == "si":
                    yield sum(map(len, element.itertext()))
                    element.clear()

    def _find(self, part: str, path: str) -> list[ElementTree.Element]:
        if part not in self._archive.namelist():
            return []
        return ElementTree.fromstring(self._archive.read(part)).findall(path)


def _tag(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]


@lru_cache(maxsize=1024)
def _column_number(letters: str) -> int:
    return sum((int(letter, 36) - 9) * 26**power for power, letter in enumerate(letters[:9][::-1]))
