"""LangGraph with a checkpoint in SQLite before each next step, which is to say durable.

Its nodes call the openai SDK directly, which costs less than LangChain's chat model.
"""

from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager
from pathlib import Path
from typing import Any, Protocol, TypedDict

from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph

from peers.async_model import Ask, Solve, model_at, on_one_loop
from peers.prompts import to_actor, to_reflector
from peers.workload import ACTOR, MAX_TRIALS, REFLECTOR, Case, Runner


class Memory(Protocol):
    async def recall(self, text: str) -> list[str]: ...
    async def add(self, name: str, lesson: str) -> None: ...


class State(TypedDict):
    case: dict[str, Any]
    trials: int
    answer: str
    passed: bool
    reflection: str


def contender(url: str, folder: Path) -> AbstractContextManager[Runner]:
    return on_one_loop(solver(url, folder))


@asynccontextmanager
async def solver(url: str, folder: Path, memory: Memory | None = None) -> AsyncIterator[Solve]:
    database = str(folder / "checkpoints.sqlite")
    async with model_at(url) as ask, AsyncSqliteSaver.from_conn_string(database) as saver:
        await saver.setup()
        # Like reflexq's Redis, it then survives a killed process without an fsync for each write.
        await saver.conn.execute("PRAGMA synchronous=NORMAL")
        graph = _graph(ask, memory).compile(checkpointer=saver)

        async def solve(case: Case) -> bool:
            start = {"case": case._asdict(), "trials": 0, "reflection": ""}
            thread = {"configurable": {"thread_id": str(case.number)}}
            return bool((await graph.ainvoke(start, thread, durability="sync"))["passed"])

        yield solve


def _graph(ask: Ask, memory: Memory | None) -> Any:
    async def act(state: State) -> dict[str, object]:
        case = Case(**state["case"])
        wanted = case.feedback if state["trials"] else case.prompt
        lessons = await memory.recall(wanted) if memory else []
        answer = await ask(ACTOR, to_actor(case, state["reflection"], lessons))
        return {"answer": answer, "trials": state["trials"] + 1}

    async def reflect(state: State) -> dict[str, object]:
        case = Case(**state["case"])
        reflection = await ask(REFLECTOR, to_reflector(case, state["answer"]))
        if memory:
            await memory.add(f"{case.number}.{state['trials']}", reflection.partition("\n")[0])
        return {"reflection": reflection}

    graph = StateGraph(State).add_node("act", act).add_node("reflect", reflect)
    graph.add_node("evaluate", _evaluate).add_conditional_edges("evaluate", _after_verdict)
    return graph.add_edge(START, "act").add_edge("act", "evaluate").add_edge("reflect", "act")


# These are coroutines, or LangGraph would hand each to a thread.
async def _evaluate(state: State) -> dict[str, object]:
    return {"passed": state["answer"] == state["case"]["expected"]}


async def _after_verdict(state: State) -> str:
    return END if state["passed"] or state["trials"] == MAX_TRIALS else "reflect"
