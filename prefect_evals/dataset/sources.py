"""Turn a spec's `data` into a stream of records."""

import io
import posixpath
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple
from urllib.parse import quote

from fsspec.compression import compr
from fsspec.utils import infer_compression

from prefect_evals.dataset.commits import note_commit
from prefect_evals.dataset.excel import read_workbook
from prefect_evals.dataset.files import Fields, File, Records
from prefect_evals.dataset.headers import Named, Respeller
from prefect_evals.dataset.needle import needle_records
from prefect_evals.dataset.readers import READERS, ROWS_AT_ONCE, FormatReader, read_batches, read_parquet
from prefect_evals.errors import InputError, suggest
from prefect_evals.spec import Benchmark, Data, HubData, NeedleData
from prefect_evals.utils.paths import filesystem, is_http, matching_files, plain_location, redact, without_query

_OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")
_MOST_COLUMNS = 2**14
# A card's options that change which cells a CSV holds, with the values at which they do not.
_PLAIN_CSV: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("sep", "delimiter"), (None, ",", ";", "\t")),
    **dict.fromkeys(("skiprows", "skipfooter", "quoting", "skipinitialspace"), (None, 0)),
    **dict.fromkeys(("usecols", "nrows", "comment", "escapechar", "lineterminator", "dialect"), (None,)),
    "header": ("infer", 0),
    "quotechar": ('"',),
    "doublequote": (True,),
    "on_bad_lines": ("error",),
    "encoding_errors": (None, "strict"),
}


class Record(NamedTuple):
    place: str
    """The file's name and the line. It has no folder, so a version is the same wherever its data lay."""
    fields: Fields


NoteOrigin = Callable[[Fields, str | None], None]
"""Gets a record's fields, and the file that holds it or else a folder with a slash at its end."""
_Parts = Iterator[tuple[str | None, Records]]


class Source(NamedTuple):
    """Data, and the keys that say how to read it."""

    data: Data
    encoding: str | None = None
    sheet: str | None = None


def source_of(benchmark: Benchmark) -> Source:
    return Source(benchmark.data or "", benchmark.encoding, benchmark.sheet)


def source_of_shots(benchmark: Benchmark) -> Source:
    shots = benchmark.shots
    assert shots and shots.data
    if shots.data != benchmark.data:
        return Source(shots.data, shots.encoding, shots.sheet)
    return Source(shots.data, shots.encoding or benchmark.encoding, shots.sheet or benchmark.sheet)


def describe_source(source: Data) -> str:
    if isinstance(source, NeedleData):
        return "the generated data"
    return redact(source.hub if isinstance(source, HubData) else source)


@contextmanager
def _explaining_errors(source: Data) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # File systems, decompressors, Arrow and the Hub each raise their own.
        if isinstance(source, HubData) and "Dataset scripts are no longer supported" in str(error):
            raise InputError(
                f"{describe_source(source)} is loaded by a script, which `datasets` does not run. Name a copy that "
                "holds the data itself, or set `revision: refs/convert/parquet` if the Hub has converted it."
            ) from None
        problem = f"{type(error).__name__}: {error}"
        advice = "Check that it can be reached, is whole, and is what its name says."
        if isinstance(source, HubData):
            advice += " With no network, set `data`, and any `shots.data`, to local files."
        raise InputError(redact(f"Cannot read {describe_source(source)} ({problem}). {advice}")) from None


def read_records(
    source: Data,
    encoding: str | None = None,
    sheet: str | None = None,
    named: Named | None = None,
    note: NoteOrigin = lambda fields, data: None,
) -> Iterator[Record]:
    """Yield every record in order. A source with none is rejected."""
    named = named or Named()
    respeller = Respeller(named)
    empty = True
    with _explaining_errors(source):
        for data, records in _read(source, encoding, sheet, named):
            for place, fields in records:
                empty = False
                record = Record(place, respeller.respelled(place, fields))
                note(record.fields, data)
                yield record
    if empty:
        raise InputError(f"{describe_source(source)} holds no records. Check the file, or name another.")


def _read(source: Data, encoding: str | None, sheet: str | None, named: Named) -> _Parts:
    if isinstance(source, NeedleData):
        _refuse_keys(describe_source(source), encoding=encoding, sheet=sheet)
        return iter([(None, needle_records(source))])
    if isinstance(source, HubData):
        return _read_hub(source, encoding, sheet, named)
    return _read_files(source, encoding, sheet, named)


def require_data(source: Data | None) -> None:
    if isinstance(source, str):
        find_files(source)


def find_files(pattern: str) -> list[str]:
    with _explaining_errors(pattern):
        if files := matching_files(pattern):
            return files
    raise InputError(f"Found no data at {redact(pattern)}. Check the path: in a spec, it starts at the spec's folder.")


def _refuse_keys(name: str, *, encoding: str | None = None, sheet: str | None = None) -> None:
    if encoding:
        raise InputError(f"`encoding` has no use for {redact(name)}, which sets its own. Remove it.")
    if sheet:
        raise InputError(f"`sheet` has no use for {redact(name)}, which is no workbook. Remove it.")


def _read_files(pattern: str, encoding: str | None, sheet: str | None, named: Named) -> _Parts:
    for location in find_files(pattern):
        fs, path = filesystem(location)
        if _reader_for(location) and (is_http(location) or not fs.isdir(path)):
            yield location, _read_file(location, encoding, sheet, named)
        elif without_query(location).lower().endswith(_OTHER_WORKBOOKS):
            raise InputError(f"Cannot read {redact(location)}, a workbook of another kind. Save it as .xlsx or .csv.")
        elif fs.exists(f"{path}/state.json"):
            import datasets

            _refuse_keys(location, encoding=encoding, sheet=sheet)
            plain, options = plain_location(location)
            saved = datasets.load_from_disk(plain, storage_options=options or None).with_format("arrow")
            yield f"{location.rstrip('/')}/", read_batches(saved.iter(ROWS_AT_ONCE), posixpath.basename(path))
        elif fs.exists(f"{path}/dataset_dict.json"):
            raise InputError(
                f"{redact(location)} holds several splits. Name one's folder, such as {redact(path)}/test."
            )
        else:
            raise InputError(
                f"Cannot tell the format of {redact(location)}. Name a file that ends in {', '.join(READERS)} "
                "(compressed or not), a glob such as folder/*.jsonl, or a folder written by save_to_disk."
            )


def _reader_for(location: str) -> FormatReader | None:
    stem = without_query(location).lower()
    if infer_compression(stem):
        stem = posixpath.splitext(stem)[0]
    return READERS.get(posixpath.splitext(stem)[1])


def _read_file(location: str, encoding: str | None, sheet: str | None, named: Named) -> Records:
    fs, path = filesystem(location)
    name = posixpath.basename(without_query(location))
    reader = _reader_for(location)
    assert reader
    if reader in (read_parquet, read_workbook):
        _refuse_keys(name, encoding=encoding)
    if reader is not read_workbook:
        _refuse_keys(name, sheet=sheet)
    decompress = compr[infer_compression(name.lower())]
    # Fetched whole, because readers seek and many web servers answer no range request.
    download = fs.cat_file(path) if is_http(location) else None

    def opener() -> IO[bytes]:
        return decompress(fs.open(path, "rb") if download is None else io.BytesIO(download), mode="rb")

    return reader(File(name, opener, encoding, sheet, named))


def _read_hub(source: HubData, encoding: str | None, sheet: str | None, named: Named) -> _Parts:
    import datasets

    builder = datasets.load_dataset_builder(source.hub, source.config, revision=source.revision)
    splits = {str(split): list(files) for split, files in (builder.config.data_files or {}).items()}
    split = source.split or (next(iter(splits)) if len(splits) == 1 else "")
    if split not in splits:
        raise InputError(f"Set `split` to one of the splits of {source.hub}. {suggest(split, splits)}")
    # `datasets` guesses the types in text files, so ours read those, unless the dataset's card sets a layout.
    card = builder.config
    files = splits[split]
    note_commit(source, files)
    has_own_layout = any(getattr(card, key, None) for key in ("field", "column_names", "names"))
    has_own_dialect = builder.name == "csv" and any(
        getattr(card, key, plain[0]) not in plain for key, plain in _PLAIN_CSV.items()
    )
    if builder.name in ("csv", "json") and not (has_own_layout or has_own_dialect) and all(map(_reader_for, files)):
        for location in files:
            yield location, _read_file(location, encoding or card.encoding, sheet, named)
        return
    _refuse_keys(source.hub, encoding=encoding, sheet=sheet)
    if has_own_dialect and not (has_own_layout or card.features or card.converters):
        # So that 007 and NA stay text.
        card.converters = dict.fromkeys(range(_MOST_COLUMNS), str)
        card.keep_default_na = False
    rows = builder.as_streaming_dataset(split).with_format("arrow")
    is_a_folder = posixpath.isabs(source.hub)
    root = source.hub if is_a_folder else f"hf://datasets/{source.hub}@{quote(source.revision or 'main', safe='')}"
    yield f"{root}/", read_batches(rows.iter(ROWS_AT_ONCE), f"{posixpath.basename(source.hub)} {split}")
