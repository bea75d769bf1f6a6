"""The options that say how to read the tasks. They apply at submission, and are not stored."""

from collections.abc import Mapping
from typing import Any

from pydantic import field_validator

from reflexq.pipelines.common.encoding import EncodingName
from reflexq.pipelines.common.validation import Strict, validate
from reflexq.pipelines.errors import InputError, did_you_mean
from reflexq.pipelines.task import CheckSpec, Task

CHECKS = ("check", "hidden_check")
WITH_PARTS = (*CHECKS, "metadata", "workspace")
"""The fields that a column can fill one part of, as in `check.reference`."""


class FileOptions(Strict):
    """Options for what cannot be told from the file itself."""

    encoding: EncodingName | None = None
    delimiter: str | None = None
    sheet: str | None = None

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, given: str | None) -> str | None:
        delimiter = "\t" if given in ("tab", "\\t") else given
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n '):
            raise ValueError('give one character, such as ";", or the word tab.')
        return delimiter


class ReadingOptions(FileOptions):
    columns: dict[str, str] = {}
    """For a field of the task, or a part of one, the column that holds it."""
    prompt_template: str | None = None

    @field_validator("columns")
    @classmethod
    def _fill_fields(cls, columns: dict[str, str]) -> dict[str, str]:
        for target in columns:
            field, dot, part = target.partition(".")
            if field not in Task.model_fields:
                hint = did_you_mean(field, Task.model_fields)
                raise ValueError(
                    f'a task has no field "{field}".{hint} '
                    "The field comes first, as in prompt=question."
                )
            if dot and not (part and field in ("prompt", *WITH_PARTS)):
                raise ValueError(f'"{target}": only prompt, {", ".join(WITH_PARTS)} have parts.')
        return columns

    @property
    def optional_columns(self) -> dict[str, str]:
        """Those of `columns` that a row of JSON may lack."""
        return {
            target: column
            for target, column in self.columns.items()
            if target.startswith(("prompt.", "metadata.")) or target in ("system", "images")
        }


class Reading(ReadingOptions):
    unfinished: dict[str, CheckSpec] = {}
    """The batch's checks that each row completes with its own columns."""


def reading_of(options: Mapping[str, Any]) -> Reading:
    """Picks the reading options out of all the user's options, and validates them."""
    ours = {name: options.get(name) for name in ReadingOptions.model_fields}
    given = {name: value for name, value in ours.items() if value is not None}
    checked = validate(ReadingOptions, given, noun="option")
    if checked.prompt_template is not None and "prompt" in checked.columns:
        raise InputError("Give the prompt a column or a template, but not both.")
    unfinished = {name: options[name] for name in completed_by_rows(options)}
    for name, check in unfinished.items():
        if not isinstance(check, dict):
            raise InputError(
                f'option "{name}": columns can complete one check, given as an object.'
            )
    return Reading(**dict(checked), unfinished=unfinished)


def without_reading(options: Mapping[str, Any]) -> dict[str, Any]:
    consumed = {*ReadingOptions.model_fields, *completed_by_rows(options)}
    return {name: value for name, value in options.items() if name not in consumed}


def completed_by_rows(options: Mapping[str, Any]) -> set[str]:
    columns = options.get("columns")
    targets = map(str, columns) if isinstance(columns, Mapping) else ()
    fields = {target.partition(".")[0] for target in targets if "." in target}
    return {name for name in CHECKS if name in fields and options.get(name) is not None}
