"""Components by name. One crosses the broker as its `type` and JSON arguments, never as code."""

import json
from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Generic, Self, TypeVar

from reflexq.pipelines.common.validation import Strict, validate
from reflexq.pipelines.components.attachments import Attachment
from reflexq.pipelines.errors import Blocked, InputError, TaskFault, did_you_mean
from reflexq.pipelines.text import shorten

Spec = dict[str, Any]


class Component(Strict):
    """Its fields are the arguments that a task file gives it."""

    def prepare(self, folder: Path | None) -> Self:
        """The component as workers should get it. Raises `InputError` if it could never work.

        Runs at submission, once a row, so it should cache whatever is slow.
        `folder` holds the task file.
        """
        return self

    def attachments(self) -> list[Attachment]:
        """The files that should travel with the batch. A worker finds them by `Host.locate`."""
        return []


Thing = TypeVar("Thing")
Built = TypeVar("Built", bound=Component)


class Registry(Generic[Thing]):
    """`built_in` gives each name's "module:attribute", which is imported on first use."""

    def __init__(self, noun: str, built_in: Mapping[str, str] = {}) -> None:
        self.noun = noun
        self._built_in = built_in
        self._things: dict[str, Thing] = {}
        self._origins = dict.fromkeys(built_in, "reflexq")

    def add(self, name: str, thing: Thing, origin: str) -> None:
        earlier = self._origins.get(name, origin)
        # A script that is also its workers' plugin is loaded twice, once as __main__.
        if name in self._built_in or (earlier != origin and "__main__" not in (earlier, origin)):
            raise InputError(f'{origin} cannot add the {self.noun} "{name}": {earlier} has it.')
        self._things[name], self._origins[name] = thing, origin

    def find(self, name: object) -> Thing:
        """For a name that a user has just given. Raises `InputError`."""
        if not isinstance(name, str) or name not in self._origins:
            raise InputError(self._unknown(shorten(str(name), 60)))
        if name not in self._things:
            self._things[name] = resolve_name(self._built_in[name])
        return self._things[name]

    def require(self, name: str) -> Thing:
        """For a name from the ledger, which was known where the batch was submitted."""
        if name not in self._origins:
            raise Blocked(
                f'A worker lacks the {self.noun} "{name}". Name the file or module that defines '
                "it in REFLEXQ_PLUGINS, restart the workers, and resume."
            )
        return self.find(name)

    def _unknown(self, name: str) -> str:
        known = ", ".join(sorted(self._origins)) or "none"
        hint = did_you_mean(name, self._origins)
        return f'unknown {self.noun} "{name}".{hint} Known: {known}. REFLEXQ_PLUGINS adds your own.'


class Components(Registry[type[Built]]):
    def parse(self, spec: Spec, folder: Path | None) -> Spec:
        """Validate a spec, and return it as workers should get it."""
        if (name := spec.get("type")) is None:
            raise InputError(f'the {self.noun} has no "type". {self._types()}')
        kind = self.find(name)
        try:
            _require_json(spec)
            prepared = validate(kind, _arguments(spec)).prepare(folder)
        except InputError as error:
            raise InputError(f"{name} {self.noun}: {error}") from None
        return {"type": name, **prepared.model_dump(mode="json", exclude_unset=True, by_alias=True)}

    def build(self, spec: Spec) -> Built:
        try:
            return validate(self.require(spec["type"]), _arguments(spec))
        except InputError as error:
            raise TaskFault(f"This worker cannot run the task's {self.noun}: {error}") from None

    def _unknown(self, name: str) -> str:
        hint = did_you_mean(name, self._origins)
        return f'unknown {self.noun} type "{name}".{hint} {self._types()}'

    def _types(self) -> str:
        return f"Known types: {', '.join(sorted(self._origins))}."


def _arguments(spec: Spec) -> Spec:
    return {name: value for name, value in spec.items() if name != "type"}


def _require_json(spec: Spec) -> None:
    try:
        json.dumps(spec, allow_nan=False, ensure_ascii=False, default=str).encode()
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"it cannot be written as JSON: {error}.") from None
