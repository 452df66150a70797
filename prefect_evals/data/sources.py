"""Turn a spec's `data` into a stream of records."""

import io
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

from fsspec.compression import compr
from fsspec.utils import infer_compression

from prefect_evals.data.formats import READERS, Fields, Reader, read_batches
from prefect_evals.errors import InputError, suggest
from prefect_evals.locations import filesystem, is_http, matching_files, plain_location, redact, without_query
from prefect_evals.spec import HubData


class Record(NamedTuple):
    place: str
    """The file's name and the line. It has no folder, so a version is the same wherever its data lay."""
    fields: Fields


def describe_source(source: str | HubData) -> str:
    return redact(source.hub if isinstance(source, HubData) else source)


@contextmanager
def _explaining_faults(source: str | HubData) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # File systems, decompressors, Arrow and the Hub each raise their own.
        problem = f"{type(error).__name__}: {error}"
        advice = "Check that it can be reached, is whole, and is what its name says."
        if isinstance(source, HubData):
            advice += " With no network, set `data`, and any `shots.data`, to local files."
        raise InputError(redact(f"Cannot read {describe_source(source)} ({problem}). {advice}")) from None


def read_records(source: str | HubData) -> Iterator[Record]:
    """Yield every record in order. A source with none is refused."""
    empty = True
    with _explaining_faults(source):
        for place, fields in _read_hub(source) if isinstance(source, HubData) else _read_files(source):
            empty = False
            yield Record(place, fields)
    if empty:
        raise InputError(f"{describe_source(source)} holds no records. Check the file, or name another.")


def require_data(source: str | HubData | None) -> None:
    if isinstance(source, str):
        find_files(source)


def find_files(pattern: str) -> list[str]:
    with _explaining_faults(pattern):
        if files := matching_files(pattern):
            return files
    raise InputError(f"Found no data at {redact(pattern)}. Check the path: in a spec, it starts at the spec's folder.")


def _read_files(pattern: str) -> Iterator[tuple[str, Fields]]:
    for location in find_files(pattern):
        fs, path = filesystem(location)
        if _reader_for(location) and (is_http(location) or not fs.isdir(path)):
            yield from _read_file(location)
        elif fs.exists(f"{path}/state.json"):
            import datasets

            plain, options = plain_location(location)
            saved = datasets.load_from_disk(plain, storage_options=options or None).with_format("arrow")
            yield from read_batches(saved.iter(1024), posixpath.basename(path))
        elif fs.exists(f"{path}/dataset_dict.json"):
            raise InputError(
                f"{redact(location)} holds several splits. Name one's folder, such as {redact(path)}/test."
            )
        else:
            raise InputError(
                f"Cannot tell the format of {redact(location)}. Name a file that ends in {', '.join(READERS)} "
                "(compressed or not), a glob such as folder/*.jsonl, or a folder written by save_to_disk."
            )


def _reader_for(location: str) -> Reader | None:
    stem = without_query(location).lower()
    if infer_compression(stem):
        stem = posixpath.splitext(stem)[0]
    return READERS.get(posixpath.splitext(stem)[1])


def _read_file(location: str) -> Iterator[tuple[str, Fields]]:
    fs, path = filesystem(location)
    name = posixpath.basename(without_query(location))
    decompress = compr[infer_compression(name.lower())]
    # Fetched whole, because readers seek and many web servers answer no range request.
    download = fs.cat_file(path) if is_http(location) else None

    def opener() -> IO[bytes]:
        return decompress(fs.open(path, "rb") if download is None else io.BytesIO(download), mode="rb")

    reader = _reader_for(location)
    assert reader
    return reader(opener, name)


def _read_hub(source: HubData) -> Iterator[tuple[str, Fields]]:
    import datasets

    builder = datasets.load_dataset_builder(source.hub, source.config, revision=source.revision)
    splits = {str(split): list(files) for split, files in (builder.config.data_files or {}).items()}
    split = source.split or (next(iter(splits)) if len(splits) == 1 else "")
    if split not in splits:
        raise InputError(f"Set `split` to one of the splits of {source.hub}. {suggest(split, splits)}")
    # `datasets` guesses the types in text files, so ours read those, unless the dataset's card sets a layout.
    has_own_layout = any(getattr(builder.config, key, None) for key in ("field", "column_names", "names"))
    if builder.name in ("csv", "json") and not has_own_layout and all(map(_reader_for, splits[split])):
        for location in splits[split]:
            yield from _read_file(location)
    else:
        rows = builder.as_streaming_dataset(split).with_format("arrow")
        yield from read_batches(rows.iter(1024), f"{posixpath.basename(source.hub)} {split}")
