"""The `sql` tool: a query's rows, from a database that can only be read."""

from reflexq.pipelines.checks.sql.source import SqlSource
from reflexq.pipelines.context import Context
from reflexq.pipelines.tools.base import Arguments, Tool, Toolbox, ToolName, one_text

# Allows for the wait for a free process. The query enforces its own timeout.
_QUEUE_SECONDS = 3600


class SqlTool(SqlSource, Toolbox):
    name: ToolName = "sql"
    description: str = "Runs one SELECT query on the database and gives its rows."

    def tools(self) -> list[Tool]:
        deadline = _QUEUE_SECONDS + self.timeout
        return [Tool(self.name, self.description, one_text("query"), self._run, deadline)]

    def _run(self, arguments: Arguments, context: Context) -> str:
        result = self.try_query(str(arguments["query"]), None, context)
        return result.feedback or result.table
