"""Push a version to a dataset repository on the Hub, as one commit with the version's id for a tag."""

import logging
import tempfile
from pathlib import Path

from prefect_evals.errors import InputError
from prefect_evals.media.references import FOLDER as MEDIA
from prefect_evals.store.documents import Manifest
from prefect_evals.store.media import media_used, whole_copies
from prefect_evals.store.store import Store
from prefect_evals.store.versions import download_row_file, version_folder
from prefect_evals.utils.paths import redact

logger = logging.getLogger(__name__)


def push_version(store: Store, manifest: Manifest, repository: str) -> None:
    folder = version_folder(manifest["name"], manifest["version"])
    with tempfile.TemporaryDirectory() as scratch:
        files = {path: Path(scratch, str(index)) for index, path in enumerate(manifest["files"])}
        for path, copy in files.items():
            download_row_file(store, manifest, path, copy)
        for path in ("README.md", "manifest.json"):
            files[path] = Path(scratch, path)
            store.download(f"{folder}/{path}", files[path])
        files.update(whole_copies(store, media_used(store, manifest)))
        try:
            _commit(repository, manifest, files)
        except InputError:
            raise
        except Exception as error:  # Its releases use different HTTP clients, each with its own errors.
            cause = " ".join(str(error).split())[:300]
            advice = "Name it as OWNER/NAME, and set HF_TOKEN to a token that may write there."
            raise InputError(redact(f"Cannot push to the dataset {repository} ({cause}). {advice}")) from None


def _commit(repository: str, manifest: Manifest, files: dict[str, Path]) -> None:
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi

    api = HfApi()
    version = manifest["version"]
    # The rows hold the data, which may not be for everyone. A repository that exists keeps its visibility.
    repository = api.create_repo(repository, repo_type="dataset", private=True, exist_ok=True).repo_id
    present = set(api.list_repo_files(repository, repo_type="dataset"))
    if "manifest.json" not in present and present - {".gitattributes", "README.md"}:
        raise InputError(f"The dataset {repository} holds other data, which a version would hide. Name a new one.")
    outdated = sorted(path for path in present - files.keys() if path.startswith(("rows/part-", f"{MEDIA}/")))
    operations: list[CommitOperationAdd | CommitOperationDelete] = [
        *(CommitOperationAdd(path, copy) for path, copy in files.items()),
        *map(CommitOperationDelete, outdated),
    ]
    message = f"Version {version}"
    commit = api.create_commit(repository, operations, commit_message=message, repo_type="dataset")
    api.create_tag(repository, tag=version, revision=commit.oid, repo_type="dataset", exist_ok=True)
    logger.info("Pushed to the dataset %s, with the tag %s.", repository, version)
