"""Limits which system calls the calling process can make, with a seccomp filter."""

import ctypes
import errno
import os
import struct
from typing import NamedTuple

from reflexq.pipelines.sandbox.linux import call
from reflexq.pipelines.sandbox.syscalls import AUDIT_ARCH, CONDITIONAL, HARMLESS, numbers

_PR_SET_SECCOMP, _MODE_FILTER = 22, 2
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER_AT, _ARCH_AT, _ARGUMENTS_AT = 0, 4, 16
_KILL, _FAIL, _ALLOW = 0x80000000, 0x00050000, 0x7FFF0000
_CLONE3 = 435

_CLONE_THREAD = 0x10000
_AF_UNIX = _SOCK_STREAM = 1
_TCGETS, _FIONREAD, _FIONBIO, _FIONCLEX, _FIOCLEX = 0x5401, 0x541B, 0x5421, 0x5450, 0x5451
_F_SETLKW, _F_DUPFD_CLOEXEC = 7, 1030


class Argument(NamedTuple):
    """Holds when the call's argument at `position`, under `mask`, is one of `values`."""

    position: int
    values: tuple[int, ...]
    mask: int = 0xFFFFFFFF


def restrict() -> None:
    instructions = program(os.uname().machine, os.getpid())
    code = ctypes.create_string_buffer(b"".join(instructions))
    header = struct.pack("HP", len(instructions), ctypes.addressof(code))
    call("prctl", _PR_SET_SECCOMP, _MODE_FILTER, header, 0, 0)


def program(machine: str, pid: int) -> list[bytes]:
    """The filter's BPF instructions. Any call that is not listed fails."""
    if machine not in AUDIT_ARCH or struct.calcsize("P") != 8:
        raise OSError(f"there is no seccomp filter for this build of Python on {machine}")
    instructions = [
        _op(_LOAD, _ARCH_AT),
        _op(_IF_EQUAL, AUDIT_ARCH[machine], if_true=1),
        _op(_RETURN, _KILL),
        _op(_LOAD, _NUMBER_AT),
    ]
    # The kernel compiles a filter for each process, so these share one verdict to keep it short.
    *others, last = numbers(HARMLESS, machine).values()
    instructions += (_op(_IF_EQUAL, one, if_true=len(others) - n) for n, one in enumerate(others))
    instructions += _rule(last, [])
    conditions = _conditions(pid)
    for name, number in numbers(CONDITIONAL, machine).items():
        instructions += _rule(number, conditions[name])
    # Told that a recent call does not exist, libc falls back on an older one that we can inspect.
    return [
        *instructions,
        _op(_IF_AT_LEAST, _CLONE3, if_false=1),
        _op(_RETURN, _FAIL | errno.ENOSYS),
        _op(_RETURN, _FAIL | errno.EPERM),
    ]


def _conditions(pid: int) -> dict[str, list[Argument]]:
    itself = [Argument(0, (pid,))]
    # Before its third version, Landlock lets a file be truncated by opening it without writing.
    writing = (os.O_WRONLY, os.O_RDWR)
    modes = (os.O_RDONLY, *writing, *(mode | os.O_TRUNC for mode in writing))
    return {
        "clone": [Argument(0, (_CLONE_THREAD,), mask=_CLONE_THREAD)],
        "kill": itself,
        "tgkill": itself,
        "prlimit64": [Argument(0, (0, pid))],
        "open": [Argument(1, modes, mask=os.O_ACCMODE | os.O_TRUNC)],
        "openat": [Argument(2, modes, mask=os.O_ACCMODE | os.O_TRUNC)],
        # asyncio needs a pair. A pair of datagram sockets could send to any address.
        "socketpair": [Argument(0, (_AF_UNIX,)), Argument(1, (_SOCK_STREAM,), mask=0xF)],
        # Other commands can signal another process, or change a file that is open for reading.
        "fcntl": [Argument(1, (*range(_F_SETLKW + 1), _F_DUPFD_CLOEXEC))],
        "ioctl": [Argument(1, (_TCGETS, _FIONREAD, _FIONBIO, _FIONCLEX, _FIOCLEX))],
    }


def _rule(number: int, arguments: list[Argument]) -> list[bytes]:
    body = [instruction for argument in arguments for instruction in _require(argument)]
    return [_op(_IF_EQUAL, number, if_false=len(body) + 1), *body, _op(_RETURN, _ALLOW)]


def _require(argument: Argument) -> list[bytes]:
    count = len(argument.values)
    return [
        _op(_LOAD, _ARGUMENTS_AT + 8 * argument.position),
        _op(_AND, argument.mask),
        *(_op(_IF_EQUAL, value, if_true=count - n) for n, value in enumerate(argument.values)),
        _op(_RETURN, _FAIL | errno.EPERM),
    ]


def _op(code: int, operand: int, if_true: int = 0, if_false: int = 0) -> bytes:
    """One instruction. A jump is given as the number of instructions to skip."""
    return struct.pack("HBBI", code, if_true, if_false, operand)
