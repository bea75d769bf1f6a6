"""Limits which files the calling process can open, with Linux's Landlock."""

import os
import struct

from reflexq.pipelines.sandbox.linux import call

# The same on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = 1
_PATH_BENEATH = 1

_WRITE_FILE = 1 << 1
_READ_FILE = 1 << 2
_READ_DIR = 1 << 3
_REMOVE_DIR = 1 << 4
_REMOVE_FILE = 1 << 5
_MAKE_DIR = 1 << 7
_MAKE_FILE = 1 << 8
_MOVE = 1 << 13
_TRUNCATE = 1 << 14

_READ = _READ_FILE | _READ_DIR
_CHANGE = _WRITE_FILE | _TRUNCATE | _MAKE_FILE | _MAKE_DIR | _REMOVE_FILE | _REMOVE_DIR | _MOVE
_OF_A_FILE = _READ_FILE | _WRITE_FILE | _TRUNCATE


def restrict(readable: list[str], scratch: str) -> None:
    """Refuse every file but these. It also puts other processes beyond tracing."""
    known = _known_rights()
    ruleset = call("syscall", _CREATE_RULESET, struct.pack("Q", known), 8, 0)
    for path in readable:
        _allow(ruleset, path, _READ)
    for path in (scratch, os.devnull):
        _allow(ruleset, path, (_READ | _CHANGE) & known)
    call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _known_rights() -> int:
    """Landlock's second version added a right to move files, and its third to truncate them."""
    version = call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION)
    return (1 << (12 + min(version, 3))) - 1


def _allow(ruleset: int, path: str, rights: int) -> None:
    if not os.path.isdir(path):
        rights &= _OF_A_FILE
    descriptor = os.open(path, os.O_PATH)
    rule = struct.pack("=Qi", rights, descriptor)
    call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
    os.close(descriptor)
