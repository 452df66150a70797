"""Show the library's logs on the Prefect run that they belong to, and a refusal once."""

import logging

from prefect.context import FlowRunContext, TaskRunContext
from prefect.logging.handlers import APILogHandler

from prefect_evals.errors import EvaluationFailed, InputError, StaleDescription

_EXPLAINED = (EvaluationFailed, InputError, StaleDescription)
# Once a deployed flow has ended, Prefect logs its exception again with no flow's name.
_OUR_FLOWS = ("evaluate", "build", "lane", "<unknown>", None)

_handler = APILogHandler(logging.INFO)
_handler.addFilter(lambda _: bool(FlowRunContext.get() or TaskRunContext.get()))


def send_logs_to_prefect() -> None:
    logger = logging.getLogger("prefect_evals")
    logger.addHandler(_handler)
    logger.setLevel(logger.level or logging.INFO)
    for name in ("prefect.flow_runs", "prefect.task_runs", "prefect.engine"):
        logging.getLogger(name).addFilter(_adds_something)


def _adds_something(record: logging.LogRecord) -> bool:
    """The flow run's final state holds an explained error's message. Its task's state and its tracebacks repeat it."""
    if getattr(record, "flow_name", None) not in _OUR_FLOWS:
        return True
    if record.exc_info:
        return not isinstance(record.exc_info[1], _EXPLAINED)
    is_a_failed_task = record.name == "prefect.task_runs" and record.levelno >= logging.ERROR
    return not (is_a_failed_task and any(f"{kind.__name__}:" in record.getMessage() for kind in _EXPLAINED))
