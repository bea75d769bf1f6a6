from reflexq.compare.scoring import Outcome


def outcome(solved, tokens=10, **changes):
    """One trial. `solved` is None for a task that ended in an error."""
    fields = {"first_try": solved, "final": solved, "passed": bool(solved), "score": solved or 0}
    return Outcome(**fields | {"trials": 1, "tokens": tokens} | changes)


def outcomes(marks):
    """A task for each mark: + is solved, - is unsolved and ! is an error."""
    verdicts = {"+": True, "-": False, "!": None}
    return {f"t{n}": outcome(verdicts[mark]) for n, mark in enumerate(marks)}
