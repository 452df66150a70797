"""Give each record the references of its images, from the benchmark's `images` and from its own messages."""

import itertools
import os
import posixpath
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from prefect_evals.dataset.prompts.messages import PROMPT_FIELDS, image_sources_of_messages, own_prompt_field
from prefect_evals.errors import InputError, RowError
from prefect_evals.media.locations import Origin
from prefect_evals.media.parts import with_texts_replaced
from prefect_evals.media.references import FIELD, Unusable
from prefect_evals.media.sources import base64_in, is_embedded, is_named_for_images, looks_like_an_image, sources_in
from prefect_evals.media.spool import Spool
from prefect_evals.spec import Benchmark
from prefect_evals.utils.json_text import Fields
from prefect_evals.utils.paths import is_url, without_query
from prefect_evals.utils.templates import Template, field_hint, reading

_READ_AT_ONCE = 8
_RECORDS_AT_ONCE = 32
# For images that the spec has left out. Searching all would slow a large run of texts.
_RECORDS_SEARCHED = 1000
_MOST_SIZES = 12
_LEFT_OUT = "(an unusable image)"

T = TypeVar("T")
Size = tuple[int, int]


class _Unread(list[str | Unusable]):
    """A record's sources. They stand for its images while `where` and `sample` choose, so that few need be read."""

    origin: Origin


class ImageFields:
    """What a benchmark's `images` reads: fields by their names, or templates."""

    def __init__(self, benchmark: Benchmark) -> None:
        given = [benchmark.images] if isinstance(benchmark.images, str) else benchmark.images or []
        self._items = [
            Template("images", text, one_value=True) if "{{" in text or "{%" in text else text for text in given
        ]

    @property
    def field_names(self) -> set[str]:
        return {name for item in self._items for name in ([item] if isinstance(item, str) else item.field_names)}

    @property
    def plain_names(self) -> list[str]:
        return [item for item in self._items if isinstance(item, str)]

    def sources(self, fields: Fields) -> list[str]:
        """Only an empty list says that a record has none, since a blank may be a mistake."""
        absent = [item for item in self._items if isinstance(item, str) and item not in fields]
        if absent and len(absent) == len(self._items):
            hint = f"{field_hint(absent[0], fields)} If it is meant to have no image, {self._how_to_have_none()}"
            raise RowError(f"`images`: the record has no field {absent[0]!r}. {hint}")
        values = [fields.get(item) if isinstance(item, str) else item.value(fields) for item in self._items]
        sources = sources_in(values)
        if values and not (sources or [] in values or "[]" in values):
            raise RowError(f"it has no image. Fill one in or, if none is meant, {self._how_to_have_none()}")
        return sources

    def _how_to_have_none(self) -> str:
        template = reading(next(iter(self.plain_names), "image")).replace(" }}", " | default([], true) }}")
        return f"write images: {template!r}"


class ImageReader:
    """For one benchmark's records and shots."""

    def __init__(self, benchmark: Benchmark, spool: Spool) -> None:
        self._benchmark = benchmark
        self._named = ImageFields(benchmark)
        self._spool = spool
        self._unmet = self._named.field_names
        self._first: Fields | None = None
        self._overlooked: str | None = None
        """A field whose images nothing reads."""
        self._left_to_search = _RECORDS_SEARCHED
        self.has_met_any = False
        self.sizes: list[Size] = []
        """Of the smallest image, the largest and a few others."""

    def note_sources(self, fields: Fields, data: str | None) -> None:
        """`data` is the file that holds the record, or a folder with a slash at its end."""
        fields.pop(FIELD, None)
        parts = image_sources_of_messages(fields) if self._benchmark.prompt is None else []
        if not (parts or self._benchmark.images):
            if self._left_to_search and not self._overlooked:
                self._overlooked, self._left_to_search = _field_with_images(fields), self._left_to_search - 1
            return
        if self._unmet:
            self._unmet -= fields.keys()
            self._first = self._first or dict(fields)
        unread = _Unread()
        try:
            unread += _merged(self._named.sources(fields), parts)
        except RowError as error:
            unread.append(Unusable(error=str(error)))
        if unread:
            unread.origin = self._origin(data)
            fields[FIELD] = unread

    def check_fields(self) -> str | None:
        """Once every record is noted, refuse a misspelt field. Return a warning if images seem to be left out."""
        if self._first and self._unmet:
            misspelt = self._unmet.intersection(self._named.plain_names)
            name = min(misspelt or self._unmet)
            problem = f"`images`: no record has the field {name!r}. {field_hint(name, self._first)}"
            if misspelt:
                raise InputError(problem)
            return problem
        if self._overlooked in PROMPT_FIELDS:
            return f"`prompt` leaves out the images in {self._overlooked!r}. Remove it to send each record's own turns."
        if self._overlooked:
            return f"{self._overlooked!r} holds images, which are not sent. Name that field in a spec's `images`."
        return None

    def read(self, items: Iterable[T], fields_of: Callable[[T], Fields]) -> Iterator[T]:
        """The same, with references in place of sources. An image that a record holds gives way to its reference."""
        remaining = iter(items)
        while batch := list(itertools.islice(remaining, _RECORDS_AT_ONCE)):
            if with_images := [fields for fields in map(fields_of, batch) if isinstance(fields.get(FIELD), _Unread)]:
                self._read(with_images)
            yield from batch

    def _read(self, records: list[Fields]) -> None:
        wanted = list(dict.fromkeys(pair for fields in records for pair in _wanted(fields[FIELD])))
        with ThreadPoolExecutor(_READ_AT_ONCE) as threads:
            found = dict(zip(wanted, threads.map(lambda pair: self._spool.add(*pair), wanted), strict=True))
        for fields in records:
            unread = fields.pop(FIELD)
            media = [self._counted(found[item, unread.origin] if isinstance(item, str) else item) for item in unread]
            fields.update(_without_embedded(fields, unread, media))
            fields[FIELD] = media

    def _counted(self, found: tuple[str, Size] | Unusable) -> str | Unusable:
        self.has_met_any = True
        if not isinstance(found, tuple):
            return found
        reference, size = found
        by_area = sorted({*self.sizes, size}, key=lambda size: (size[0] * size[1], size))
        self.sizes = by_area if len(by_area) <= _MOST_SIZES else by_area[::2]
        return reference

    def _origin(self, data: str | None) -> Origin:
        hosts = tuple(self._benchmark.image_hosts or ())
        if folder := self._benchmark.image_folder:
            return Origin(folder.rstrip("/") or "/", hosts)
        if not data:
            return Origin(None, hosts)
        is_link = not is_url(data) and os.path.islink(data)
        linked_folder = os.path.dirname(os.path.realpath(data)) if is_link else None
        return Origin(posixpath.dirname(without_query(data)), hosts, linked_folder)


def _field_with_images(fields: Fields) -> str | None:
    for name, value in fields.items():
        may_hold_any = is_named_for_images(name) or (isinstance(value, dict) and "bytes" in value)
        if may_hold_any and any(map(looks_like_an_image, sources_in(value))):
            return name
    return own_prompt_field(fields) if image_sources_of_messages(fields) else None


def _merged(named: list[str], parts: list[str | None]) -> list[str]:
    """A part with no source takes the next of those that `images` names. Without such parts, those come first."""
    if None not in parts:
        return [*named, *filter(None, parts)]
    if parts.count(None) != len(named):
        raise RowError(
            f"its messages have places for {parts.count(None)} images, and `images` gives {len(named)}. "
            "Name the field that lists them, as in `images: images`"
        )
    remaining = iter(named)
    return [part or next(remaining) for part in parts]


def _wanted(unread: _Unread) -> Iterator[tuple[str, Origin]]:
    return ((source, unread.origin) for source in unread if isinstance(source, str))


def _without_embedded(fields: Fields, sources: _Unread, media: list[str | Unusable]) -> Fields:
    replacements: dict[str, str] = {}
    for source, found in zip(sources, media, strict=True):
        if isinstance(source, str) and is_embedded(source):
            replacements |= dict.fromkeys([source, base64_in(source)], found if isinstance(found, str) else _LEFT_OUT)
    return with_texts_replaced(fields, replacements) if replacements else {}
