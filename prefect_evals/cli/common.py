"""Flags, statuses and output that the commands share."""

import json
import logging
import os
import sys
from typing import Annotated

from cyclopts import Parameter

from prefect_evals.utils.escapes import visible

NOT_PASSED = 1
WRONG_INPUT = 2
INCOMPLETE = 3

StoreFlag = Annotated[str | None, Parameter(help="The store's folder or URL. Default: the spec's, or ./evals-store.")]
LimitFlag = Annotated[int | None, Parameter(help="Take only this many samples of each benchmark.")]
FreshFlag = Annotated[bool, Parameter(help="Generate anew what the store has, to time it.")]
PrefectFlag = Annotated[bool, Parameter(help="Run as a Prefect flow, on a temporary server if none is configured.")]
JsonFlag = Annotated[bool, Parameter(name="--json", help="Print JSON in place of text.")]
GroupsFlag = Annotated[bool, Parameter(help="Also show the scores by group and by label.")]
VerboseFlag = Annotated[bool, Parameter(help="Also show the logs of Prefect and the engines.")]
VersionArgument = Annotated[
    str, Parameter(help="NAME, NAME@VERSION or NAME@ALIAS. A bare name is its latest complete, unlimited run.")
]


class _Visibly(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return visible(super().format(record))


def set_up_logs(verbose: bool = False) -> None:
    logger = logging.getLogger("prefect_evals")
    logger.handlers = [logging.StreamHandler(sys.stderr)]
    logger.handlers[0].setFormatter(_Visibly())
    logger.setLevel(logging.DEBUG if verbose else logging.INFO)
    logger.propagate = False
    if not verbose:
        # Prefect would print a traceback for what we explain in a line. Its server still gets every log.
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
        os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
        os.environ.setdefault("HF_DATASETS_DISABLE_PROGRESS_BARS", "1")
        if not sys.stderr.isatty():
            os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")


def print_result(content: object, text: str, *, as_json: bool) -> None:
    print(json.dumps(content) if as_json else visible(text))
