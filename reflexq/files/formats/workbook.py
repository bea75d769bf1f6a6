"""xlsx. Each cell is read as text, so a sheet gives the tasks that its CSV would."""

import datetime
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import IO
from xml.etree.ElementTree import ParseError

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from reflexq.files.formats.rows import Row, Wanted
from reflexq.files.formats.sheet_survey import CellOverride, Survey
from reflexq.files.formats.tables import Cells, best_header, non_empty_rows, table_rows, top_of
from reflexq.pipelines.errors import InputError, did_you_mean

_DAMAGE = (
    *(CalamineError, zipfile.BadZipFile, zlib.error, ParseError),
    *(EOFError, LookupError, OSError, OverflowError, RuntimeError, ValueError),
)


def workbook_rows(file: IO[bytes], name: str, wanted: Wanted, sheet: str | None) -> Iterator[Row]:
    try:
        with zipfile.ZipFile(file) as archive:
            book = _Book(file, Survey(archive, name), name)
            grid = book.grid(book.named(sheet) if sheet else book.only_table(wanted))
            yield from table_rows(grid, wanted, "Give every column a name.")
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"{name} is damaged, or is not an xlsx workbook: {error}") from None


class _Book:
    def __init__(self, file: IO[bytes], survey: Survey, name: str) -> None:
        file.seek(0)
        self._book = CalamineWorkbook.from_filelike(file)
        self._survey, self._name = survey, name

    def named(self, sheet: str) -> str:
        names = {name.strip().lower(): name for name in self._book.sheet_names}
        if sheet.strip().lower() not in names:
            raise InputError(
                f'{self._name} has no sheet "{sheet}".{did_you_mean(sheet, names)} '
                f"Its sheets are: {', '.join(names.values())}."
            )
        return names[sheet.strip().lower()]

    def only_table(self, wanted: Wanted) -> str:
        shown = [
            one.name
            for one in self._book.sheets_metadata
            if one.visible == SheetVisibleEnum.Visible and one.typ == SheetTypeEnum.WorkSheet
        ]
        if len(shown) == 1:
            return shown[0]
        fits = {sheet: best_header(top_of(self.grid(sheet)), wanted)[0] for sheet in shown}
        tables = [sheet for sheet, fit in fits.items() if fit.is_enough]
        tables = tables or [sheet for sheet, fit in fits.items() if fit.width] or shown[:1]
        if len(tables) > 1:
            raise InputError(
                f"{self._name} has several sheets with rows: {', '.join(tables)}. "
                "Choose one with --sheet."
            )
        return tables[0]

    def grid(self, sheet: str) -> Iterator[Cells]:
        overrides = self._survey.overrides(sheet)
        cells = self._book.get_sheet_by_name(sheet, load_merged_cells=False)
        rows = cells.to_python(skip_empty_area=False)
        return non_empty_rows(
            _cells(f'{self._name}, sheet "{sheet}", row {number}', row, overrides.get(number, {}))
            for number, row in enumerate(rows, 1)
        )


def _cells(place: str, values: Sequence[object], overrides: dict[int, CellOverride]) -> Cells:
    texts = [_text(value) for value in values]
    for column, override in overrides.items():
        if override.fault:
            return Cells(place, texts, override.fault)
        if column <= len(texts):
            texts[column - 1] = override.text
    return Cells(place, texts)


def _text(value: object) -> str:
    match value:
        case str():
            return value.replace("\r\n", "\n")
        case bool():
            return str(value).upper()
        case float():
            # A spreadsheet keeps 15 digits, and shows 0.1 + 0.2 as 0.3.
            return f"{Decimal(f'{value:.15g}'):f}"
        case datetime.datetime() if value.time() == datetime.time():
            return str(value.date())
    return str(value)
