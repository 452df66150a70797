"""Score an answer by running it, with its tests, in the sandbox."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import ClassVar, Literal

from pydantic import field_validator

from prefect_evals.errors import InputError, SandboxError
from prefect_evals.sandbox.limits import Limits
from prefect_evals.sandbox.python import python_digest
from prefect_evals.sandbox.sandbox import SHARED
from prefect_evals.scoring.base import NO_ANSWER, Case, ProgramKey, RowScore, Scorer
from prefect_evals.scoring.fences import fenced_code, until_fence
from prefect_evals.utils.json_text import Fields, digest
from prefect_evals.utils.templates import Template, TemplateText

_EXTRACTORS: dict[str, Callable[[str], str]] = {"fence": fenced_code, "until_fence": until_fence, "all": str}
_MAIN_GUARD = re.compile(r"""^if +__name__ *== *(["'])__main__\1 *:""", re.MULTILINE)


class Code(Scorer):
    name: Literal["code"] = "code"
    program: TemplateText
    extract: Literal["fence", "until_fence", "all"] = "fence"
    sandbox: Limits = Limits()

    needs_target: ClassVar[bool] = False
    reads_record: ClassVar[bool] = True

    @field_validator("program")
    @classmethod
    def _holds_the_answer(cls, program: str) -> str:
        if "output" not in Template("program", program).field_names:
            raise ValueError("the program does not hold the answer. Write {{ output }} where that belongs")
        return program

    @cached_property
    def _program(self) -> Template:
        return Template("program", self.program)

    @cached_property
    def _python(self) -> str:
        return python_digest()

    @cached_property
    def programs_key(self) -> str | None:
        return digest("programs", self.program, self.sandbox.model_dump())

    def prepare(self, repeats: int) -> None:
        try:
            SHARED.probe()
        except SandboxError as error:
            raise InputError(str(error)) from None

    def check_record(self, fields: Fields) -> None:
        self._source(fields, "pass")

    def score_row(self, case: Case) -> RowScore:
        code = _EXTRACTORS[self.extract](case.answer)
        if not code.strip():
            return RowScore(*NO_ANSWER)
        # An answer's demonstration may read input or exit. The tests' own guard must still run.
        source = self._source(case.fields, _MAIN_GUARD.sub("if False:", code))
        key = ProgramKey(str(self.programs_key), digest(self._python, source))
        if key not in case.program_failures:
            case.program_failures[key] = SHARED.run(source, self.sandbox).failure
        failure = case.program_failures[key]
        return RowScore(1.0, "passed") if failure is None else RowScore(0.0, f"failed: {failure}")

    def _source(self, fields: Fields, code: str) -> str:
        # A record's own `output` is often the reference solution, which must not be what runs.
        return self._program.render({"record": fields, **fields, "output": code})
