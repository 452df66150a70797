"""A sandbox's first process. It runs no program itself, but forks for each, so that none can affect the next."""

import contextlib
import gc
import importlib
import json
import os
import site
import socket
import sys

from prefect_evals.sandbox.inside import kernel, program
from prefect_evals.sandbox.inside.messages import Job, Outcome, Setup
from prefect_evals.sandbox.inside.scratch import Scratch
from prefect_evals.sandbox.inside.seccomp import Filter
from prefect_evals.sandbox.inside.watch import Watch


def serve() -> None:
    """It answers each job with its outcome, until a blank line. A failure of its own ends it."""
    setup = Setup(*json.loads(sys.stdin.readline()))
    sys.path[:] = setup.module_path
    site.setquit()
    for module in setup.preload:
        importlib.import_module(module)
    kernel.adopt_orphans()
    calls = Filter()
    # A program's collector would otherwise touch, and so copy, every page of ours.
    gc.freeze()
    while line := sys.stdin.readline().strip():
        print(json.dumps(_run(Job(*json.loads(line)), setup, calls)), flush=True)


def _run(job: Job, setup: Setup, calls: Filter) -> Outcome:
    proof = os.urandom(16)
    with Scratch(setup.scratch_root, job.disk_mb) as scratch, contextlib.ExitStack() as cleanup:
        control, its_control = socket.socketpair()
        output, its_output = os.pipe()
        report, its_report = os.pipe()
        pid = os.fork()
        if not pid:
            program.run(job, setup, calls, scratch.path, program.Channels(its_control, its_output, its_report), proof)
        for descriptor in (its_control.detach(), its_output, its_report):
            os.close(descriptor)
        watch = Watch(job, pid, scratch, output, report)
        try:
            with control:
                problem, handed_over, _, _ = socket.recv_fds(control, 1000, 2)
            for descriptor in (output, report, *handed_over):
                cleanup.callback(os.close, descriptor)
            if not handed_over:
                raise OSError(problem.decode(errors="replace") or "a program's process ended as it started")
            watch.follow(calls, *handed_over)
        finally:
            watch.end()
        return watch.outcome(proof)
