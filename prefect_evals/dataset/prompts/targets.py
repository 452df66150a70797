"""What a record holds for its scorers: the accepted answers, or the choices and which are right."""

import re

from prefect_evals.dataset.readers import Fields
from prefect_evals.errors import RowError
from prefect_evals.scoring.base import Expected
from prefect_evals.spec import Benchmark
from prefect_evals.utils.json_text import as_text, from_cell
from prefect_evals.utils.templates import Template, literal, reading


def _templates(key: str, sources: str | list[str] | None) -> list[Template]:
    return [Template(key, source, one_value=True) for source in _listed(sources)]


def _texts(templates: list[Template], fields: Fields) -> list[str]:
    return [text for template in templates for text in _listed(template.values(fields))]


def _listed(texts: str | list[str] | None) -> list[str]:
    return [texts] if isinstance(texts, str) else texts or []


class Expectations:
    def __init__(self, benchmark: Benchmark) -> None:
        self._benchmark = benchmark
        self._target = _templates("target", benchmark.target)
        self._index = _templates("target_index", benchmark.target_index)
        choices = benchmark.choices
        if isinstance(choices, list):
            # The choice A is a letter, even where a column has that name.
            self._choices = _templates("choices", [text if "{" in text else literal(text) for text in choices])
        else:
            self._choices = _templates("choices", choices and (choices if "{{" in choices else reading(choices)))
        scored = "continuation" if benchmark.document is None else "document"
        self._text = _templates(scored, getattr(benchmark, scored))

    @property
    def field_names(self) -> set[str]:
        templates = self._target + self._index + self._choices + self._text
        return {name for template in templates for name in template.field_names}

    def fields_read(self, fields: Fields) -> Fields:
        """By what the model is shown or asked to score."""
        templates = self._choices + self._text
        return {name: value for template in templates for name, value in template.fields_read(fields).items()}

    def of(self, fields: Fields) -> Expected:
        targets = _texts(self._target, fields)
        if self._target and not (targets and all(target.strip() for target in targets)):
            raise RowError("the target is blank. Fill it in, or remove the record")
        text = self._text[0].render(fields) if self._text else None
        if text is not None and not text.strip():
            raise RowError("the text to score is blank. Fill it in, or remove the record")
        if not self._choices:
            return Expected(targets, text=text)
        choices = self._choices_in(fields)
        right = self._positions(fields, choices) if self._index else [_position_of(name, choices) for name in targets]
        return Expected([choices[index] for index in right], choices, right, text)

    def _choices_in(self, fields: Fields) -> list[str]:
        if isinstance(self._benchmark.choices, list):
            choices = _texts(self._choices, fields)
        else:
            choices = _as_a_list(self._choices[0].values(fields))
        if len(choices) < 2:
            raise RowError("it has fewer than two choices. Add one, or remove the record")
        # Nothing is likelier than any words. A standard benchmark is taken as it was published.
        if not self._benchmark.use and not all(choice.strip() for choice in choices):
            raise RowError('a choice is blank. Fill it in, or leave it out: choices: "{{ [a, b, c] | select | list }}"')
        return choices

    def _positions(self, fields: Fields, choices: list[str]) -> list[int]:
        written = " ".join(_texts(self._index, fields))
        positions = [re.fullmatch(r"([0-9]{1,9})(\.0)?", word) for word in written.replace(",", " ").split()]
        if not positions or not all(match and int(match[1]) < len(choices) for match in positions):
            if self._benchmark.use:
                raise RowError(f"its answer is none of the choices. Write it as {self._benchmark.use}'s own data does")
            raise RowError(
                f"`target_index` is {written[:60]!r}. Make it a position from 0 to {len(choices) - 1}, or give the "
                "choice's text as the `target`"
            )
        return sorted({int(match[1]) for match in positions if match})


def _as_a_list(value: str | list[str]) -> list[str]:
    if isinstance(value, list):
        return value
    if value.lstrip().startswith("["):
        try:
            items = from_cell(value)
        except RowError as error:
            raise RowError(f"`choices`: {error}") from None
        if not any(isinstance(item, list | dict | None) for item in items):
            return [as_text(item) for item in items]
    raise RowError(
        f'`choices` gives {value[:60]!r}, which is no list. Write it as JSON, like ["yes", "no"], or list a template '
        "for each choice"
    )


def _position_of(target: str, choices: list[str]) -> int:
    stripped = [choice.strip() for choice in choices]
    if target.strip() not in stripped:
        raise RowError(f"the target {target[:60]!r} is none of the choices. For a position, use `target_index`")
    return stripped.index(target.strip())
