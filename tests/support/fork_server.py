"""`fork_server.py SOCKET OWNER MODULE...` imports the modules once, and forks a process for each caller.

A module written as `-NAME` is hidden instead. The server ends with the process whose id is OWNER. It needs only the
standard library, since it also runs under vLLM's interpreter.
"""

import contextlib
import gc
import importlib
import marshal
import os
import runpy
import select
import signal
import socket
import sys


def serve(address, owner):
    """Returns only in a forked process, with its caller's connection."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{address}.new")
        listener.listen(64)
        os.rename(f"{address}.new", address)
        while owner not in select.select([listener, owner], [], [])[0]:
            caller, _ = listener.accept()
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return caller
            caller.close()
    os._exit(0)


def tie_together(caller, job):
    """The job is killed with its caller, and the caller ends as the job did."""
    ended = os.pidfd_open(job)
    if ended not in select.select([caller, ended], [], [])[0]:
        os.kill(job, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(job, 0)[1])
    with contextlib.suppress(OSError):
        caller.sendall(str(status).encode())
    os._exit(0)


def become(call, streams):
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(call["folder"])
    os.environ.clear()
    os.environ.update(call["environment"])
    sys.argv, sys.path[0] = call["arguments"], os.path.dirname(call["arguments"][0])
    sys.path[1:1] = [folder for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep) if folder]
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    address, owner = sys.argv[1], os.pidfd_open(int(sys.argv[2]))
    for module in sys.argv[3:]:
        if module.startswith("-"):
            sys.modules[module[1:]] = None
        else:
            importlib.import_module(module)
    gc.freeze()
    caller = serve(address, owner)
    _, streams, *_ = socket.recv_fds(caller, 1, 3)
    call = marshal.load(caller.makefile("rb"))
    if job := os.fork():
        for stream in streams:
            os.close(stream)
        tie_together(caller, job)
    caller.close()
    become(call, streams)
