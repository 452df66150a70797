"""A row for people: its question, answer, target and scores."""

from collections.abc import Mapping

from prefect_evals.media.references import usable_media_of
from prefect_evals.scoring.failures import is_unusable
from prefect_evals.store.versions import ArrowRecord
from prefect_evals.tools.calls.transcript import as_lines
from prefect_evals.utils.escapes import visible, visible_line
from prefect_evals.utils.json_text import dumps

_MOST_CHARACTERS = 240
_MOST_LINES = 4
_LABEL_WIDTH = 12
_ENDINGS = {"length": "cut off", "context": "cut off"}


def row_as_text(row: ArrowRecord, *, whole: bool = False) -> str:
    """Every line of users' text is indented, so none can pass for one of ours."""
    names = [row["benchmark"], row["candidate"], row["sample_id"] if whole else row["sample_id"][:60]]
    names += [f"repeat {row['repeat']}"] if row["repeat"] else []
    facts = [*_scores(row["scores"]), *filter(None, [_ENDINGS.get(row["finish_reason"])])]
    lines = [visible_line(", ".join(names) + (f": {', '.join(facts)}" if facts else ""))]
    for label, text in _texts(row, whole).items():
        shown = visible(text if whole else _clipped(text)) if text.strip() else dumps(text)
        lines.append(f"  {label}".ljust(_LABEL_WIDTH) + visible(shown).replace("\n", "\n" + " " * _LABEL_WIDTH))
    return "\n".join(lines)


def _texts(row: ArrowRecord, whole: bool) -> dict[str, str]:
    extracted = next(iter(row["extracted"].values()), None)
    is_only_a_part = extracted is not None and row["output"] is not None and extracted != row["output"].strip()
    texts = {
        "question": row["question"] or None,
        "images": "\n".join(usable_media_of(row["input"])) or None,
        "prompt": row["prompt"] if whole else None,
        "steps": as_lines(dumps(row["transcript"])) if row["transcript"] else None,
        "answer": row["output"],
        "extras": dumps(row["extras"]) if row["extras"] else None,
        "read as": extracted if is_only_a_part else None,
        "target": row["target"],
        "unusable" if row["error"] and is_unusable(row["error"]) else "error": row["error"],
    }
    if found := row.get("disagreements"):
        texts["graded"] = "\n".join("{grade} by {metric}, but your label is {label}".format_map(own) for own in found)
    if baseline := row.get("baseline"):
        said = baseline["error"] or baseline["output"] or ""
        texts["baseline"] = f"{said} ({', '.join(_scores(baseline['scores']))})"
    # A scorer that reads the start of an answer leaves a space there, which would only spoil the alignment.
    return {label: text if whole else text.strip() or text for label, text in texts.items() if text is not None}


def _scores(scores: Mapping[str, float | None]) -> list[str]:
    return [f"{metric} {'-' if score is None else format(score, '.4g')}" for metric, score in scores.items()]


def _clipped(text: str) -> str:
    """The middle goes, since a question and an answer both tend to end with what matters."""
    if len(text) > _MOST_CHARACTERS:
        text = f"{text[: _MOST_CHARACTERS // 2]} [...] {text[-_MOST_CHARACTERS // 2 :]}"
    lines = text.split("\n")
    if len(lines) > _MOST_LINES + 1:
        lines = [*lines[: _MOST_LINES // 2], "[...]", *lines[-_MOST_LINES // 2 :]]
    return "\n".join(lines)
