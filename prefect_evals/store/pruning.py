"""Find, and remove, the versions past a retention and whatever no remaining version refers to."""

import datetime
import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from prefect_evals.store.aliases import aliased_in, aliases_of
from prefect_evals.store.builds import build_files, has_build
from prefect_evals.store.runs import RunRecord, default_run, read_runs, records_in
from prefect_evals.store.store import Store, slug
from prefect_evals.store.versions import manifest_in

logger = logging.getLogger(__name__)

Sizes = dict[str, int]
"""Files by their path in the store."""

# Only what has the shape of our own names is ever removed, since users keep other things in the same folder.
_KEY = "[0-9a-f]{32}"
_VERSION = re.compile(r"(versions/[a-z0-9-]+/[0-9a-f]{12})/.+")
_REPORT = re.compile(r"reports/([a-z0-9-]+/[0-9a-f]{12})/[0-9a-f]{12}\.html")
_GENERATOR = re.compile(rf"(?:generations|probes)/({_KEY})(?:/.+|\.json)")
_BUILD = re.compile(rf"builds/({_KEY})/.+")
_BOARD = re.compile(rf"(work/{_KEY})/.+")
_HALF_WRITTEN = re.compile(rf".*/\.{_KEY}\.partial")
# Their presence says that the rest is whole, so they go first.
_MARKS_OF_WHOLENESS = ("/manifest.json", "/build.json")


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


def prune_store(store: Store, retention: Retention, *, remove: bool) -> dict[str, Any]:
    survey = _Survey(store, retention)
    items = survey.items()
    if remove:
        items = [item for item in items if survey.remove(item)]
    listed = [{"kind": each.kind, "name": each.name, "bytes": sum(each.files.values())} for each in items]
    return {"store": str(store), "removed": remove, "items": listed, "spared": survey.spared}


class _Survey:
    def __init__(self, store: Store, retention: Retention) -> None:
        if retention.name:
            read_runs(store, retention.name)  # Refuses a name that the store does not have.
        self._store = store
        self._retention = retention
        self._now = datetime.datetime.now(datetime.UTC)
        self._files: Sizes = {}
        for top in ("runs", "versions", "reports", "generations", "probes", "builds", "work"):
            self._files |= store.sizes_under(top)
        self._uses: dict[str, set[str]] = {"generators": set(), "builds": set()}
        self._records_seen: set[str] = set()
        self.spared = 0

    def items(self) -> list[Item]:
        # Versions come first: those that stay say which of the rest is in use.
        items = [*self._versions(), *self._generations(), *self._builds()]
        items += self._old(Item("unfinished", folder, files) for folder, files in self._grouped(_BOARD).items())
        taken = {path for item in items for path in item.files}
        loose = {
            path: size for path, size in self._files.items() if _HALF_WRITTEN.fullmatch(path) and path not in taken
        }
        return items + self._old(Item("unfinished", path, {path: size}) for path, size in loose.items())

    def remove(self, item: Item) -> bool:
        if item.kind == "version":
            name, _, version = item.name.partition("@")
            if version in aliases_of(self._store, name).values():
                logger.warning("%s stays: it has just been promoted.", item.name)
                return False
            folder = f"runs/{slug(name)}"
            if any(f"{folder}/{file}" not in self._records_seen for file in self._store.names_in(folder)):
                logger.warning("%s stays: its spec has just run again.", item.name)
                return False
        for path in sorted(item.files, key=lambda path: not path.endswith(_MARKS_OF_WHOLENESS)):
            self._store.remove(path)
        return True

    def _versions(self) -> Iterator[Item]:
        by_name: dict[str, list[str]] = defaultdict(list)
        groups, reports = self._grouped(_VERSION), self._grouped(_REPORT)
        for folder, files in groups.items():
            if f"{folder}/manifest.json" in files:
                by_name[folder.split("/")[1]].append(folder)
            else:
                yield from self._old([Item("unfinished", folder, files)])
        for name, folders in by_name.items():
            runs = self._runs(name, folders)
            past = self._past_retention(list(runs.values())) - set(aliased_in(self._store, name).values())
            for folder in folders:
                manifest = manifest_in(self._store, folder)
                version = manifest["version"]
                records = {path: self._files.get(path, 0) for path, run in runs.items() if run["version"] == version}
                files = groups[folder] | records | reports[f"{name}/{version}"]
                item = Item("version", f"{manifest['name']}@{version}", files)
                if version in past and self._old([item]):
                    yield item
                else:
                    for kind, keys in self._uses.items():
                        keys.update(manifest["uses"][kind])

    def _runs(self, name: str, folders: Iterable[str]) -> dict[str, RunRecord]:
        """The records of the versions that exist, newest first."""
        versions = {folder.rpartition("/")[2] for folder in folders}
        runs = records_in(self._store, f"runs/{name}")
        self._records_seen.update(runs)
        return {path: run for path, run in runs.items() if run["version"] in versions}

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
        unused = {key: files for key, files in self._grouped(_GENERATOR).items() if key not in self._uses["generators"]}
        return self._old(Item("generations", key, files) for key, files in unused.items())

    def _builds(self) -> Iterator[Item]:
        for key, files in self._grouped(_BUILD).items():
            if key not in self._uses["builds"] or not has_build(self._store, key):
                yield from self._old([Item("build", key, files)])
                continue
            needed = {f"builds/{key}/build.json", *build_files(self._store, key)}
            if rivals := {path: size for path, size in files.items() if path not in needed}:
                yield from self._old([Item("unfinished", f"builds/{key}", rivals)])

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
            if any(map(self._is_young, item.files)):
                self.spared += 1
            else:
                old.append(item)
        return old

    def _is_young(self, path: str) -> bool:
        try:
            return self._now - self._store.modified(path) < self._retention.grace
        except FileNotFoundError:  # A live run has just given it its final name.
            return True
