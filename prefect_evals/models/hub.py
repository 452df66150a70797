"""Bring a repository's files from the Hugging Face Hub, all of one commit, into Hugging Face's own cache."""

import contextlib
import functools
import json
import logging
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import httpx
from huggingface_hub import hf_hub_download, model_info, snapshot_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError, OfflineModeIsEnabled, RevisionNotFoundError

from prefect_evals.errors import InputError
from prefect_evals.models.files import Folder, Wanted, choose_weights, read_json
from prefect_evals.utils.cache import cache_root
from prefect_evals.utils.paths import redact, whole_file

logger = logging.getLogger(__name__)

_COMMIT = re.compile("[0-9a-f]{40}")
_DOWNLOADS_AT_ONCE = 8
_LISTING_SECONDS = 30


class Listing(NamedTuple):
    commit: str
    files: dict[str, str | None]
    """The SHA-256 of each, where the Hub tells it."""


def fetch_from_hub(repository: str, revision: str | None, wanted: Wanted) -> Folder:
    try:
        listing = _list(repository, revision)
    except Exception as error:  # The Hub's client and httpx each raise their own.
        cached = None if isinstance(error, RevisionNotFoundError) else _from_cache(repository, revision, wanted)
        if not cached:
            raise InputError(f"{repository} is no folder here, and the Hub did not list it {_explain(error)}") from None
        if not isinstance(error, OfflineModeIsEnabled) and cached.commit != revision:
            warning = "The Hub did not list %s (%s), so its cached commit %.12s is used."
            logger.warning(warning, repository, _cause(error), cached.commit)
        return cached
    try:
        folder = _download(repository, listing, wanted)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"the download of {repository} failed {_explain(error)}") from None
    _remember(listing, revision or "main", folder.path)
    return folder


def _list(repository: str, revision: str | None) -> Listing:
    try:
        info = model_info(repository, revision=revision, files_metadata=True, timeout=_LISTING_SECONDS)
    except HfHubHTTPError:
        # Some mirrors list branches only, and a lane asks for the commit that its flow found.
        if _COMMIT.fullmatch(revision or ""):
            main = _list(repository, None)
            if main.commit == revision:
                return main
        raise
    files = {file.rfilename: file.lfs.sha256 if file.lfs else None for file in info.siblings or ()}
    return Listing(str(info.sha), files)


def _download(repository: str, listing: Listing, wanted: Wanted, *, offline: bool = False) -> Folder:
    """A file that is cached costs no call. The weights come last, so that a folder that has them has the rest."""
    download = functools.partial(hf_hub_download, repository, revision=listing.commit, local_files_only=offline)

    def download_all(names: Sequence[str]) -> dict[str, Path]:
        threads = ThreadPoolExecutor(_DOWNLOADS_AT_ONCE)
        try:
            return dict(zip(names, map(Path, threads.map(download, names)), strict=True))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    paths = download_all(wanted.small_files(listing.files))
    loaded, unused = wanted.weight_files(listing.files, paths.__getitem__)
    digests = {name: sha256 for name, sha256 in listing.files.items() if sha256 and name in unused}
    paths |= download_all(loaded + [name for name in unused if name not in digests])
    if not paths:
        raise InputError(f"{repository} has no configuration, tokenizer or weights. Name a Hugging Face model.")
    name, path = next(iter(paths.items()))
    return Folder(path.parents[name.count("/")], listing.commit, digests)


def _remember(listing: Listing, revision: str, snapshot: Path) -> None:
    """For a run with no network. Hugging Face's cache names a branch's commit in `refs`, beside `snapshots`."""
    notes = {_listing_file(listing.commit): json.dumps(listing.files)}
    if revision != listing.commit:
        notes[snapshot.parent.with_name("refs") / revision] = listing.commit
    for path, text in notes.items():
        # A cache that is whole may be read-only.
        with contextlib.suppress(OSError):
            if not path.exists() or path.read_text() != text:
                with whole_file(str(path)) as scratch:
                    scratch.write_text(text)


def _from_cache(repository: str, revision: str | None, wanted: Wanted) -> Folder | None:
    """Only if no file is known to be missing: the library would return half a download as if it were whole."""
    try:
        snapshot = Path(snapshot_download(repository, revision=revision, local_files_only=True))
        here = dict.fromkeys(str(path.relative_to(snapshot)) for path in snapshot.rglob("*") if path.is_file())
        # Where another program has filled the cache, an index is all that tells of further files.
        indexes = snapshot.glob("*.index.json") if wanted.weights else ()
        shards = [name for index in indexes for name in read_json(index).get("weight_map", {}).values()]
        present_suffixes = {Path(name).suffix for name in here}
        expected = here | dict.fromkeys(name for name in shards if Path(name).suffix in present_suffixes)
        listed = read_json(_listing_file(snapshot.name))
        if wanted.weights and not listed and not choose_weights(here, wanted.weights, snapshot.joinpath).loaded:
            return None
        return _download(repository, Listing(snapshot.name, listed or expected), wanted, offline=True)
    except (OSError, ValueError):
        return None


def _listing_file(commit: str) -> Path:
    return cache_root() / "hub" / f"{commit}.json"


def _explain(error: BaseException) -> str:
    root = _root(error)
    if isinstance(root, OfflineModeIsEnabled):
        remedy = "Unset HF_HUB_OFFLINE for one run, since the cache does not have all of it"
    elif isinstance(root, HfHubHTTPError) and root.response.status_code in (400, 401, 403, 404):
        remedy = "Check the name and the revision; for a private or gated model, set HF_TOKEN"
    elif isinstance(root, httpx.HTTPError | ConnectionError):
        remedy = "Check the network and HF_ENDPOINT, and run it again"
    elif isinstance(root, OSError):
        remedy = "Check that HF_HOME is writable and has room, and run it again"
    else:
        remedy = "Check the name and the revision"
    return f"({_cause(error)}). {remedy}."


def _cause(error: BaseException) -> str:
    root = _root(error)
    return redact(f"{type(root).__name__}: {next(iter(str(root).strip().splitlines()), '')}")


def _root(error: BaseException) -> BaseException:
    """The library reports most failures of a download as a file that is missing from its cache."""
    return error.__cause__ if isinstance(error, LocalEntryNotFoundError) and error.__cause__ else error
