"""A benchmark's listed tools and system prompt, read once for all its candidates."""

import logging

from prefect_evals.errors import EngineError, InputError
from prefect_evals.spec.loader import read_yaml
from prefect_evals.tools.calls.options import Tools
from prefect_evals.tools.calls.schema import Tool, read_tool
from prefect_evals.tools.loop.executor import ToolExecutor
from prefect_evals.tools.loop.host import DescribedFunction
from prefect_evals.tools.loop.protocols import DEFAULT_SECTIONS
from prefect_evals.utils.paths import redact

logger = logging.getLogger(__name__)


class ToolDefinitions:
    def __init__(self, tools: Tools) -> None:
        self.tools = tools
        self.code = None
        described = {}
        if tools.python_functions:
            try:
                with ToolExecutor(tools) as executor:
                    self.code = executor.code
                    described = executor.definitions
            except EngineError as error:
                raise InputError(str(error)) from None
        self.listed = [
            _python_tool(tool, described[tool]) if isinstance(tool, str) else read_tool(tool)
            for tool in tools.functions
        ]
        sections = _sections_in(tools.system_file) if tools.system_file else DEFAULT_SECTIONS
        self.system = "\n\n".join(f"# {heading}\n{text.strip()}" for heading, text in sections.items())


def _python_tool(function: str, described: DescribedFunction) -> Tool:
    return Tool(function.partition(":")[2], described["description"], described["parameters"], function=function)


def _sections_in(location: str) -> dict[str, str]:
    shown = redact(location)
    _, content = read_yaml(location, shown, "`system_file`")
    malformed = InputError(f'{shown} must be headings, each with text or a list of texts, such as Tools: "{{tools}}".')
    if not (content and isinstance(content, dict)):
        raise malformed
    sections = {}
    for heading, value in content.items():
        if isinstance(value, list) and all(isinstance(item, str) for item in value):
            value = "\n".join(f"- {item}" for item in value)
        if not isinstance(value, str):
            raise malformed
        sections[str(heading)] = value
    if not any("{tools}" in text for text in sections.values()):
        logger.warning("%s has no {tools}, so the model is not told of them.", shown)
    return sections
