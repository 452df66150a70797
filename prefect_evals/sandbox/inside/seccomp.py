"""The system calls that a program may make. Any that is not named here fails.

Some wait for the supervisor's consent. That is how processes are counted, since the kernel's own limit spares root and
counts all of a user's processes. Consent depends only on a call's numbers, which the program cannot change meanwhile.
"""

import contextlib
import ctypes
import errno
import fcntl
import itertools
import os
import socket
import struct
import termios
from collections.abc import Iterator
from typing import NamedTuple

from prefect_evals.sandbox.inside.kernel import syscall

STARTS = ("clone", "fork", "vfork")
SIGNALS = ("kill", "tkill", "tgkill")
CLONE_THREAD = 0x10000

_CHANGES_NAMES = "mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2 symlink symlinkat"
_HARMLESS = """
    read readv pread64 preadv preadv2 write writev pwrite64 pwritev pwritev2 lseek sendfile ftruncate fsync fdatasync
    close close_range dup dup2 dup3 pipe pipe2 flock fadvise64 umask getcwd chdir fchdir getdents getdents64
    stat lstat fstat newfstatat statx statfs fstatfs access faccessat faccessat2 readlink readlinkat
    brk mmap munmap mremap mprotect madvise msync mincore membarrier
    poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait eventfd eventfd2
    sendto recvfrom sendmsg recvmsg shutdown getsockname getpeername getsockopt
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend rt_sigtimedwait sigaltstack restart_syscall
    pause alarm getitimer setitimer nanosleep clock_nanosleep clock_gettime clock_getres gettimeofday time times
    futex set_robust_list set_tid_address rseq arch_prctl sched_yield sched_getaffinity getcpu
    execve wait4 waitid exit exit_group getrlimit setrlimit getrusage getrandom uname sysinfo
    getpid getppid gettid getpgrp getuid geteuid getgid getegid getresuid getresgid getgroups
"""
# These fail as forbidden, which tells a reader more. The rest fail as unknown, so that libraries try an older call.
_FORBIDDEN = """
    socket connect bind setsid setpgid ptrace truncate link linkat mknod mknodat
    chmod fchmod fchmodat chown fchown lchown fchownat utime utimes utimensat
"""
_FILE_COMMANDS = "F_DUPFD F_DUPFD_CLOEXEC F_GETFD F_SETFD F_GETFL F_SETFL F_GETLK F_SETLK F_SETLKW"
_DEVICE_COMMANDS = "FIOCLEX FIONCLEX FIONBIO FIONREAD TCGETS TIOCGWINSZ"
_NEW_NAMESPACES = 0x7E020000
_INT = 0xFFFFFFFF

_ALLOW, _ASK, _FAIL_WITH = 0x7FFF0000, 0x7FC00000, 0x00050000
_MASKED_EQUAL = 7
_SET_FILTER, _NEW_LISTENER, _CONTINUE = 1, 8, 1
_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_REQUEST, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_INSTRUCTION_BYTES = 8


class _Where(NamedTuple):
    """A condition on one argument of a call."""

    argument: int
    mask: int
    value: int


class Request(NamedTuple):
    id: int
    call: str
    first_argument: int


def _rules() -> Iterator[tuple[str, int, list[_Where]]]:
    yield from ((call, _ALLOW, []) for call in _HARMLESS.split())
    yield from ((call, _FAIL_WITH | errno.EPERM, []) for call in _FORBIDDEN.split())
    yield from ((call, _ASK, []) for call in ("fork", "vfork", *SIGNALS, *_CHANGES_NAMES.split()))
    yield "clone", _ASK, [_Where(0, _NEW_NAMESPACES, 0)]
    yield "prlimit64", _ALLOW, [_Where(0, _INT, 0)]
    # A pair of datagram sockets could still send to any other.
    yield "socketpair", _ALLOW, [_Where(0, _INT, socket.AF_UNIX), _Where(1, 0xF, socket.SOCK_STREAM)]
    yield from (("fcntl", _ALLOW, [_Where(1, _INT, getattr(fcntl, name))]) for name in _FILE_COMMANDS.split())
    yield from (("ioctl", _ALLOW, [_Where(1, _INT, getattr(termios, name))]) for name in _DEVICE_COMMANDS.split())
    # Left out are files with no name, and emptying a file that is opened to be read, which early Landlock allows.
    mask = os.O_ACCMODE | os.O_TRUNC | os.O_CREAT | (os.O_TMPFILE & ~os.O_DIRECTORY)
    modes = (os.O_RDONLY, os.O_WRONLY, os.O_RDWR, os.O_WRONLY | os.O_TRUNC, os.O_RDWR | os.O_TRUNC)
    for (call, flags), mode in itertools.product((("open", 1), ("openat", 2)), modes):
        yield call, _ALLOW, [_Where(flags, mask, mode)]
        yield call, _ASK, [_Where(flags, mask, mode | os.O_CREAT)]


class Filter:
    """Compiled once by libseccomp, which knows each processor's numbers for the calls."""

    def __init__(self) -> None:
        try:
            library = ctypes.CDLL("libseccomp.so.2")
        except OSError:
            raise OSError("libseccomp is not installed") from None
        library.seccomp_init.restype = ctypes.c_void_p
        context = ctypes.c_void_p(library.seccomp_init(_FAIL_WITH | errno.ENOSYS))
        self._seccomp = library.seccomp_syscall_resolve_name(b"seccomp")
        self._names = {}
        for call, action, conditions in _rules():
            number = library.seccomp_syscall_resolve_name(call.encode())
            if number < 0:  # This processor has no such call.
                continue
            self._names[number] = call
            packed = b"".join(struct.pack("IIQQ", index, _MASKED_EQUAL, *values) for index, *values in conditions)
            if library.seccomp_rule_add_array(context, action, number, len(conditions), packed):
                raise OSError(f"libseccomp or the kernel is too old for a rule on {call}")
        reading, writing = os.pipe()
        with open(reading, "rb") as exported:
            status = library.seccomp_export_bpf(context, writing)
            os.close(writing)
            instructions = exported.read()
        if status:
            raise OSError(f"libseccomp could not compile the rules ({os.strerror(-status)})")
        self._instructions = ctypes.create_string_buffer(instructions, len(instructions))

    def install(self) -> int:
        """On this process and all that it starts. Return the descriptor on which their requests arrive."""
        count = len(self._instructions) // _INSTRUCTION_BYTES
        program = struct.pack("HP", count, ctypes.addressof(self._instructions))
        return syscall(self._seccomp, _SET_FILTER, _NEW_LISTENER, program)

    def receive(self, listener: int) -> Request | None:
        buffer = bytearray(_REQUEST.size)
        try:
            fcntl.ioctl(listener, _RECEIVE, buffer)
        except FileNotFoundError:  # A signal has interrupted the call.
            return None
        request_id, _, _, number, _, _, first_argument, *_ = _REQUEST.unpack(buffer)
        return Request(request_id, self._names[number], ctypes.c_int(first_argument).value)

    def answer(self, listener: int, request: Request, *, is_allowed: bool) -> None:
        error, flags = (0, _CONTINUE) if is_allowed else (-errno.EPERM, 0)
        with contextlib.suppress(FileNotFoundError):
            fcntl.ioctl(listener, _SEND, _RESPONSE.pack(request.id, 0, error, flags))
