"""Close every file to this process but those that it is given."""

import os
import struct

from prefect_evals.sandbox.inside.kernel import syscall
from prefect_evals.sandbox.inside.messages import DEVICES

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
# Each version of Landlock knows more rights, and leaves open those that a ruleset does not name.
_RIGHTS_BY_VERSION = {1: 13, 2: 14}
_RIGHTS_SINCE = 15


def restrict_files(readable: list[str], scratch: str) -> None:
    try:
        version = syscall(_CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError as error:
        raise OSError(f"this kernel offers no Landlock ({error.strerror})") from None
    every_right = (1 << _RIGHTS_BY_VERSION.get(version, _RIGHTS_SINCE)) - 1
    ruleset = syscall(_CREATE_RULESET, struct.pack("Q", every_right), 8, 0)
    for path in readable:
        _allow(ruleset, path, _EXECUTE | _READ_FILE | (_READ_DIR if os.path.isdir(path) else 0))
        # Python finds a module by listing its folder.
        if path.endswith(".py"):
            _allow(ruleset, os.path.dirname(path), _READ_DIR)
    for path in DEVICES:
        _allow(ruleset, path, _READ_FILE | _WRITE_FILE)
    _allow(ruleset, scratch, every_right)
    syscall(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _allow(ruleset: int, path: str, rights: int) -> None:
    descriptor = os.open(path, os.O_PATH)
    syscall(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
    os.close(descriptor)
