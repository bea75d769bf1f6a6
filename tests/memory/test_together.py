import threading
from concurrent.futures import ThreadPoolExecutor

from reflexq.memory.index.together import Together
from tests.support import eventually


class Doubling:
    """Each call waits to be let through."""

    def __init__(self, error=None):
        self.calls, self.gate, self._error = [], threading.Semaphore(0), error

    def __call__(self, numbers):
        self.calls.append(sorted(numbers))
        assert self.gate.acquire(timeout=30)
        if self._error:
            raise self._error
        return [2 * number for number in numbers]


def asked_during_a_call(pool, together, call, count):
    first = pool.submit(together.ask, 0, call)
    eventually(lambda: call.calls)
    rest = [pool.submit(together.ask, number, call) for number in range(1, count + 1)]
    eventually(lambda: len(together._waiting) == count)
    return first, rest


def test_a_call_takes_all_that_waited_and_frees_them_while_the_next_is_under_way():
    together, call = Together(), Doubling()
    with ThreadPoolExecutor(8) as pool:
        _, rest = asked_during_a_call(pool, together, call, 5)
        call.gate.release()
        eventually(lambda: len(call.calls) == 2)
        late = pool.submit(together.ask, 9, call)
        call.gate.release()
        assert [one.result(30) for one in rest] == [2, 4, 6, 8, 10]
        assert not late.done()
        call.gate.release()
    assert call.calls == [[0], [1, 2, 3, 4, 5], [9]]


def test_no_call_takes_more_than_the_most():
    together, call = Together(2), Doubling()
    with ThreadPoolExecutor(8) as pool:
        _, rest = asked_during_a_call(pool, together, call, 5)
        call.gate.release(4)
    assert [one.result() for one in rest] == [2, 4, 6, 8, 10]
    assert list(map(len, call.calls)) == [1, 2, 2, 1]


def test_a_failure_ends_every_wait_and_no_later_call():
    together, call = Together(), Doubling(TimeoutError())
    with ThreadPoolExecutor(8) as pool:
        first, rest = asked_during_a_call(pool, together, call, 3)
        call.gate.release()
    for one in (first, *rest):
        assert isinstance(one.exception(), TimeoutError)
    assert call.calls == [[0]]
    assert together.ask(4, lambda numbers: numbers) == 4
