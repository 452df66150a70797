"""Show the library's logs on the Prefect run that they belong to."""

import logging

from prefect.context import FlowRunContext, TaskRunContext
from prefect.logging.handlers import APILogHandler

_handler = APILogHandler(logging.INFO)
_handler.addFilter(lambda _: bool(FlowRunContext.get() or TaskRunContext.get()))


def send_logs_to_prefect() -> None:
    logger = logging.getLogger("prefect_evals")
    logger.addHandler(_handler)
    logger.setLevel(logger.level or logging.INFO)
