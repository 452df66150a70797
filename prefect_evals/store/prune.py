"""Find, and remove, the versions past a retention and whatever no remaining version refers to."""

import datetime
import logging
import math
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

from prefect_evals.media.references import FOLDER as MEDIA
from prefect_evals.media.references import REFERENCE
from prefect_evals.store.aliases import aliased_in, aliases_of
from prefect_evals.store.builds import build_files, has_build
from prefect_evals.store.documents import Manifest, RunRecord
from prefect_evals.store.leases import FOLDER as LEASES
from prefect_evals.store.leases import live_leases
from prefect_evals.store.media import media_used
from prefect_evals.store.runs import default_run, read_runs, records_in
from prefect_evals.store.store import Store, slug
from prefect_evals.store.versions import manifest_in
from prefect_evals.utils.references import Reference

logger = logging.getLogger(__name__)

Sizes = dict[str, int]
"""Files by their path in the store."""

# Only what has the shape of our own names is ever removed, since users keep other things in the same folder.
_KEY = "[0-9a-f]{32}"
_VERSION = re.compile(r"(versions/[a-z0-9-]+/[0-9a-f]{12})/.+")
_REPORT = re.compile(r"reports/([a-z0-9-]+/[0-9a-f]{12})/[0-9a-f]{12}\.html")
_GENERATIONS = re.compile(rf"(?:generations|probes)/({_KEY})(?:/.+|\.json)")
_BUILD = re.compile(rf"builds/({_KEY})/.+")
_JOB_DIR = re.compile(rf"(work/{_KEY})/.+")
_HALF_WRITTEN = re.compile(rf".*/\.{_KEY}\.partial")
_LEASE = re.compile(rf"{LEASES}/{_KEY}\.json")
_NAMED = re.compile(r"(?:versions|runs|aliases)/[a-z0-9-]+/.+")


@dataclass(frozen=True)
class Retention:
    name: str | None
    keep: int | None
    older_than: datetime.timedelta | None
    grace: datetime.timedelta


class Item(NamedTuple):
    """Files that are removed together."""

    kind: str
    name: str
    files: Sizes


class ListedItem(TypedDict):
    kind: str
    name: str
    bytes: int


class PruneReport(TypedDict):
    store: str
    removed: bool
    items: list[ListedItem]
    spared: int
    """How many more would go, but that they are young or in use."""


def _turn_to_go(path: str) -> int:
    """What refers to a file goes before it, so that an interrupted prune leaves no damage."""
    if path.startswith("runs/"):
        return 0
    return 1 if path.endswith(("/manifest.json", "/build.json")) else 2


def prune_store(store: Store, retention: Retention, *, remove: bool) -> PruneReport:
    survey = _Survey(store, retention)
    items = survey.items()
    if remove:
        items = [item for item in items if survey.remove(item)]
    listed = [ListedItem(kind=item.kind, name=item.name, bytes=sum(item.files.values())) for item in items]
    return PruneReport(store=str(store), removed=remove, items=listed, spared=survey.spared)


class _Survey:
    def __init__(self, store: Store, retention: Retention) -> None:
        if retention.name:
            read_runs(store, retention.name)  # Refuses a name that the store does not have.
        self._store = store
        self._retention = retention
        self._now = datetime.datetime.now(datetime.UTC)
        self._files: Sizes = {}
        for top in ("runs", "versions", "reports", "generations", "probes", "builds", "work", "aliases", MEDIA, LEASES):
            self._files |= store.sizes_under(top)
        self._leases = live_leases(store)
        self._manifests: dict[str, Manifest] = {}
        self._uses: dict[str, set[str]] = {"generations": set(), "build": set(), "image": set()}
        """By kind of item, the keys that the remaining versions use."""
        self._new_runs: set[str] = set()
        self._runs_listed = -math.inf
        self.spared = 0

    def items(self) -> list[Item]:
        # Versions come first: those that stay say which of the rest is in use.
        items = [*self._versions(), *self._generations(), *self._builds(), *self._images()]
        items += self._old(Item("unfinished", folder, files) for folder, files in self._grouped(_JOB_DIR).items())
        taken = {path for item in items for path in item.files} | self._leases.keys()
        loose = {
            path: size
            for path, size in self._files.items()
            if (_HALF_WRITTEN.fullmatch(path) or _LEASE.fullmatch(path)) and path not in taken
        }
        return items + self._old(Item("unfinished", path, {path: size}) for path, size in loose.items())

    def remove(self, item: Item) -> bool:
        """Runs go on meanwhile, so each item is checked again."""
        self._leases = live_leases(self._store)
        if reason := self._reason_to_stay(item):
            logger.warning("%s stays: %s.", item.name, reason)
            self._keep(self._manifests.get(item.name))
            return False
        for path in sorted(item.files, key=_turn_to_go):
            self._store.remove(path)
        return True

    def _reason_to_stay(self, item: Item) -> str | None:
        if self._is_leased(item):
            return "a live run uses it"
        if item.name in self._uses.get(item.kind, ()):
            return "a version that stays uses it"
        if item.kind == "image" and self._has_new_runs():
            return "a run has ended meanwhile, which may use it"
        if item.kind == "version":
            name, version, _ = Reference.parse(item.name)
            if version in aliases_of(self._store, name).values():
                return "it has just been promoted"
            folder = f"runs/{slug(name)}"
            if any(f"{folder}/{file}" not in self._files for file in self._store.names_in(folder)):
                return "its spec has just run again"
        return None

    def _has_new_runs(self) -> bool:
        """Listed once a second at most, since a store may have very many images."""
        if time.monotonic() - self._runs_listed >= 1:
            self._new_runs = self._store.sizes_under("runs").keys() - self._files.keys()
            self._runs_listed = time.monotonic()
        return bool(self._new_runs)

    def _is_leased(self, item: Item) -> bool:
        name = Reference.parse(item.name).name
        for uses in (lease.uses for lease in self._leases.values()):
            if not uses or item.kind == "unfinished" or item.name in (*uses.generators, *uses.builds):
                return True
            if item.kind == "image" and uses.has_media:
                return True
            used_names = (Reference.parse(text, is_name=lambda start: start == name).name for text in uses.references)
            if item.kind == "version" and name in used_names:
                return True
        return False

    def _keep(self, manifest: Manifest | None) -> None:
        if manifest:
            self._uses["generations"].update(manifest["uses"]["generators"])
            self._uses["build"].update(manifest["uses"]["builds"])
            self._uses["image"].update(media_used(self._store, manifest))

    def _versions(self) -> Iterator[Item]:
        folders, reports = self._grouped(_VERSION), self._grouped(_REPORT)
        for name in sorted({path.split("/")[1] for path in self._files if _NAMED.fullmatch(path)}):
            own = {folder: files for folder, files in folders.items() if folder.split("/")[1] == name}
            yield from self._versions_of(name, own, reports)

    def _versions_of(self, name: str, folders: dict[str, Sizes], reports: dict[str, Sizes]) -> Iterator[Item]:
        runs = records_in(self._store, f"runs/{name}")
        aliased = set(aliased_in(self._store, name).values())
        recorded = {run["version"] for run in runs.values()}
        stored = {folder.rpartition("/")[2] for folder in folders}
        past = self._past_retention([run for run in runs.values() if run["version"] in stored]) - aliased
        for version in sorted(stored | aliased | recorded):
            folder = f"versions/{name}/{version}"
            records = {path: self._files.get(path, 0) for path, run in runs.items() if run["version"] == version}
            files = folders.get(folder, {}) | records | reports[f"{name}/{version}"]
            was_published = f"{folder}/manifest.json" in files or version in recorded
            if version not in aliased and not (version in stored and was_published):
                yield from self._old([Item("unfinished", folder, files)])
                continue
            # If it is damaged, nothing tells what it uses, so this ends the survey.
            manifest = manifest_in(self._store, folder)
            item = Item("version", f"{manifest['name']}@{version}", files)
            self._manifests[item.name] = manifest
            if version in past and self._old([item]):
                yield item
            else:
                self._keep(manifest)

    def _past_retention(self, runs: list[RunRecord]) -> set[str]:
        rule = self._retention
        if not runs or (rule.keep is None and rule.older_than is None) or rule.name not in (None, runs[0]["name"]):
            return set()
        last_run: dict[str, datetime.datetime] = {}
        for run in runs:
            last_run.setdefault(run["version"], datetime.datetime.fromisoformat(run["finished"]))
        beyond_count = list(last_run.items())[rule.keep or 0 :]
        past = {
            version for version, moment in beyond_count if not rule.older_than or self._now - moment > rule.older_than
        }
        return past - {default_run(runs)["version"]}

    def _generations(self) -> list[Item]:
        unused = {
            key: files for key, files in self._grouped(_GENERATIONS).items() if key not in self._uses["generations"]
        }
        return self._old(Item("generations", key, files) for key, files in unused.items())

    def _builds(self) -> Iterator[Item]:
        for key, files in self._grouped(_BUILD).items():
            if key not in self._uses["build"] or not has_build(self._store, key):
                yield from self._old([Item("build", key, files)])
                continue
            needed = {f"builds/{key}/build.json", *build_files(self._store, key)}
            if rivals := {path: size for path, size in files.items() if path not in needed}:
                yield from self._old([Item("unfinished", f"builds/{key}", rivals)])

    def _images(self) -> list[Item]:
        unused = (path for path in self._files if REFERENCE.fullmatch(path) and path not in self._uses["image"])
        return self._old(Item("image", path, {path: self._files[path]}) for path in unused)

    def _grouped(self, pattern: re.Pattern[str]) -> dict[str, Sizes]:
        groups: dict[str, Sizes] = defaultdict(dict)
        for path, size in self._files.items():
            if match := pattern.fullmatch(path):
                groups[match[1]][path] = size
        return groups

    def _old(self, items: Iterable[Item]) -> list[Item]:
        """Leave out, and count, those that may belong to a live run."""
        old = []
        for item in items:
            if self._is_leased(item) or any(map(self._is_young, item.files)):
                self.spared += 1
            else:
                old.append(item)
        return old

    def _is_young(self, path: str) -> bool:
        try:
            return self._now - self._store.modified(path) < self._retention.grace
        except FileNotFoundError:  # A live run has just given it its final name.
            return True
