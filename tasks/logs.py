"""Show the library's logs on the Prefect run that they belong to, and a refusal once."""

import logging

from prefect.context import FlowRunContext, TaskRunContext
from prefect.logging.handlers import APILogHandler

from prefect_evals.errors import EvaluationFailed, InputError, StaleDescription

_EXPLAINED = (EvaluationFailed, InputError, StaleDescription)
_OUR_FLOWS = ("evaluate", "build", "lane")
# Once a deployed flow has ended, Prefect logs its exception again with no flow's name.
_NO_FLOW = ("<unknown>", None)

_handler = APILogHandler(logging.INFO)
_handler.addFilter(lambda _: bool(FlowRunContext.get() or TaskRunContext.get()))


def send_logs_to_prefect() -> None:
    logger = logging.getLogger("prefect_evals")
    logger.addHandler(_handler)
    logger.setLevel(logger.level or logging.INFO)
    for name in ("prefect.flow_runs", "prefect.task_runs", "prefect.engine"):
        logging.getLogger(name).addFilter(_says_it_once)


def _says_it_once(record: logging.LogRecord) -> bool:
    """An explained error becomes one message of its flow run. Prefect would repeat it with two tracebacks."""
    flow = getattr(record, "flow_name", None)
    if flow not in (*_OUR_FLOWS, *_NO_FLOW):
        return True
    error = record.exc_info[1] if record.exc_info else None
    if isinstance(error, _EXPLAINED):
        record.msg, record.args = "%s", (str(error),)
        record.exc_info = None
        return record.name == "prefect.flow_runs" and flow in _OUR_FLOWS
    message = record.getMessage()
    if message.startswith("Finished in state") and any(f"{kind.__name__}:" in message for kind in _EXPLAINED):
        record.msg, record.args = "Finished in state Failed()", ()
        record.levelno, record.levelname = logging.INFO, "INFO"
    return True
