"""Thought, action, observation, until the model answers or is told to."""

from reflexq.pipelines.context import Context
from reflexq.pipelines.errors import TaskFault
from reflexq.pipelines.models.messages import Message
from reflexq.pipelines.models.shedding import thinned
from reflexq.pipelines.options import ModelRole
from reflexq.pipelines.prompts.variables import prompt_for
from reflexq.pipelines.records import Action, Halt, Reply, Trial
from reflexq.pipelines.stopping import spent_budget
from reflexq.pipelines.tools.base import Tool
from reflexq.pipelines.tools.protocols import Move, Protocol, protocol_for
from reflexq.pipelines.tools.use import observe

# The same call may be a poll, so it takes the same observation too, and this many times.
_CIRCLING = 3


def use_tools(
    opening: list[Message],
    tools: list[Tool],
    context: Context,
    role: ModelRole = "actor",
    *,
    must_act: bool = False,
) -> Trial:
    """With `must_act`, an answer that comes before any action is sent back, once."""
    context = context.next_part()
    protocol = protocol_for(tools, context.options, role)
    opening = _with_instructions(opening, protocol, context)
    turns: list[list[Message]] = []
    actions: list[Action] = []
    may_idle = not must_act
    while (halt := _reason_to_halt(actions, context)) is None:
        messages = thinned(opening, turns, context.shed)
        reply = heard(context.ask(messages, role=role, **protocol.fields()))
        move = protocol.read(reply, is_eager=must_act and not actions)
        if not move.calls and (actions or may_idle or reply.refused):
            return Trial(answer=move.answer, cut_off=reply.cut_off, actions=actions)
        if move.calls:
            made = _carry_out(move, tools, context, context.options.max_steps - len(actions))
            repeats = any(_same(new, old) for new in made for old in actions)
            actions += made
            turns.append(protocol.turn(move, [action.observation for action in made]))
            turns[-1] += prompt_for("nudge", context, why="repeat") if repeats else []
        else:
            may_idle = True
            turns.append([*protocol.turn(move, []), *prompt_for("nudge", context, why="idle")])
    messages = [*thinned(opening, turns, context.shed), *prompt_for("nudge", context, why=halt)]
    # Numbered apart, since a repeated step is quicker and may not halt at the same place.
    reply = heard(context.part("last").ask(messages, role=role, **protocol.fields(may_act=False)))
    move = protocol.read(reply)
    # One more action is no answer, though a lenient check might find the right words in it.
    answer = "" if move.calls else move.answer
    return Trial(answer=answer, cut_off=reply.cut_off, actions=actions, halted=halt)


def _with_instructions(
    opening: list[Message], protocol: Protocol, context: Context
) -> list[Message]:
    """Each part joins a message that is there, since many chat templates take no two alike."""
    told = prompt_for("tools", context, tools=protocol.described(), native=protocol.is_native)
    system = [message["content"] for message in (*opening, *told) if message["role"] == "system"]
    *earlier, last = (message for message in opening if message["role"] != "system")
    closing = [message["content"] for message in (last, *told) if message["role"] != "system"]
    first: list[Message] = [{"role": "system", "content": "\n\n".join(system)}] if system else []
    return [*first, *earlier, {"role": last["role"], "content": "\n\n".join(closing)}]


def heard(reply: Reply) -> Reply:
    """A trial cannot be made of nothing."""
    if reply.is_empty:
        raise TaskFault("The model's replies were empty each time it was asked.")
    return reply


def _carry_out(move: Move, tools: list[Tool], context: Context, steps_left: int) -> list[Action]:
    return [
        Action(
            thought=move.thought if number == 0 else "",
            tool=call.name,
            input=call.arguments,
            observation=observe(call, tools, context),
        )
        for number, call in enumerate(move.calls[:steps_left])
    ]


def _reason_to_halt(actions: list[Action], context: Context) -> Halt | None:
    if not actions:
        return None
    if any(sum(_same(one, other) for other in actions) >= _CIRCLING for one in actions):
        return "circling"
    if len(actions) >= context.options.max_steps:
        return "max_steps"
    return "budget" if spent_budget(context.settled(context.run), context.options) else None


def _same(one: Action, other: Action) -> bool:
    return (one.tool, one.input, one.observation) == (other.tool, other.input, other.observation)
