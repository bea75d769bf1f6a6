"""What a schedule does, and when. It is stored at creation and never changes."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator

from reflexq.pipelines.common.validation import Positive
from reflexq.pipelines.records import Record
from reflexq.schedules.timing import Timing

Job = Literal["tasks", "watch", "source", "consolidate", "clean_up"]
Missed = Literal["latest", "skip"]
Overlap = Literal["skip", "queue", "allow"]

BATCH_JOBS: tuple[Job, ...] = ("tasks", "watch", "source")


class Definition(Record):
    """docs/schedules.md explains each field. Durations are in seconds."""

    name: str
    mark: str
    """A random suffix for its batch ids, which an earlier schedule of this name did not use."""
    timing: Timing
    missed: Missed = "latest"
    grace: float = 300
    overlap: Overlap = "skip"

    job: Job
    watch: Path | None = None
    source: str | None = None
    limit: Positive | None = None
    options: dict[str, Any] = Field(default_factory=dict)
    shared: dict[str, Any] = Field(default_factory=dict)
    """What REFLEXQ_CONFIG held where it was created."""
    older_than: float = 0
    archive_to: Path | None = None
    with_lessons: bool = False

    out: Path | None = None
    sink: str | None = None
    webhook: str | None = None

    @field_validator("options")
    @classmethod
    def _default_namespace(cls, options: dict[str, Any]) -> dict[str, Any]:
        """A schedule that was stored before projects had memories keeps the default namespace."""
        return options if "project" in options else {"namespace": "default", **options}

    def describe(self) -> str:
        return {
            "tasks": "stored tasks",
            "watch": f"new rows of {self.watch}",
            "source": f"new rows of the source {self.source}",
            "consolidate": f"consolidate {self.options.get('namespace')}",
            "clean_up": f"clean up batches older than {self.older_than / 86_400:g} days",
        }[self.job]
