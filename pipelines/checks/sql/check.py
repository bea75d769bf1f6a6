"""The `sql` check: the query's rows are the reference query's or, with none, satisfy a judge."""

from pathlib import Path
from typing import Self

from reflexq.pipelines.checks.answers.fences import has_whole_block
from reflexq.pipelines.checks.base import failed, passed
from reflexq.pipelines.checks.judges.rubric import RubricCheck
from reflexq.pipelines.checks.sql.source import SqlSource
from reflexq.pipelines.context import Context
from reflexq.pipelines.errors import InputError
from reflexq.pipelines.options import Options
from reflexq.pipelines.task import Task, Verdict


class SqlCheck(SqlSource, RubricCheck):
    reference: str | None = None

    @property
    def references(self) -> list[str]:
        return [self.reference] if self.reference else []

    @property
    def whole_reference(self) -> str | None:
        return self.reference

    def most_calls(self, options: Options) -> int:
        return 0 if self.reference else super().most_calls(options)

    def prepare(self, folder: Path | None, reference: str | None = None) -> Self:
        if self.reference is not None and not self.reference.strip():
            raise InputError('"reference" is empty. Leave it out to have a judge read the rows.')
        if self.reference and self.model_fields_set & {"criteria", "threshold", "form"}:
            raise InputError('with a "reference" there is no judge, and so no rubric.')
        return super().prepare(folder, self.reference)

    def is_finished(self, answer: str) -> bool:
        return has_whole_block(answer)

    def run(self, task: Task, answer: str, context: Context) -> Verdict:
        query, feedback, table = self.try_query(answer, self.reference, context)
        if feedback:
            return failed(feedback, query)
        if self.reference:
            return passed(query)
        return self.judged(str(query), context, rows=table).model_copy(update={"value": query})
