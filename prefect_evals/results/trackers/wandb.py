"""Weights & Biases, as its environment variables set it up. A run that the caller has open is left alone."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import wandb

from prefect_evals.results.trackers.base import TrackedRun
from prefect_evals.spec.export import Export
from prefect_evals.utils.json_text import digest

_SENT = "prefect_evals_sent"
"""The parts that a run holds, with its labels as a digest. It is a key of its summary, and offline also a file."""


class WandbExporter:
    def __init__(self, export: Export) -> None:
        self._export = export
        self._entity, _, self._project = export.project.rpartition("/")
        # Nothing of this machine goes along: no hardware, packages, code, arguments or terminal.
        self._settings = wandb.Settings(
            console="off",
            disable_git=True,
            save_code=False,
            silent=True,
            x_disable_machine_info=True,
            x_disable_meta=True,
            x_disable_stats=True,
            x_save_requirements=False,
            init_timeout=30,
            login_timeout=30,
        )

    def send(self, run: TrackedRun) -> bool:
        run_id = digest(self._export.project, run.id)
        labels = digest(run.labels)
        wanted = {"metrics", labels, "rows"} if self._export.rows else {"metrics", labels}
        sent = _sent_offline(run_id)
        if wanted <= sent:
            return False
        with self._opened(run, run_id) as opened:
            sent |= set(opened.summary.get(_SENT, "").split())
            if "metrics" not in sent:
                opened.log(run.metrics, step=run.step)
            if labels not in sent:
                opened.summary.update(dict.fromkeys(run.outdated_labels) | run.labels)
            if "rows" in wanted - sent:
                rows = list(run.read_rows())
                opened.summary["rows"] = wandb.Table(list(rows[0]), [list(row.values()) for row in rows])
            now_sent = " ".join(sorted(wanted | (sent & {"rows"})))
            if not wanted <= sent:
                opened.summary[_SENT] = now_sent
            receipt = Path(opened.dir).parent / _SENT if opened.offline else None
        if receipt:
            receipt.write_text(now_sent)
        return not wanted <= sent

    def move_alias(self, run: TrackedRun) -> None:
        raise NotImplementedError("Only MLflow's registry has aliases here.")

    @contextlib.contextmanager
    def _opened(self, run: TrackedRun, run_id: str) -> Iterator["wandb.Run"]:
        with wandb.init(
            entity=self._entity or None,
            project=self._project,
            id=run_id,
            name=run.candidate,
            group=run.evaluation,
            job_type="evaluation",
            config=run.lineage,
            resume="allow",
            reinit="create_new",
            settings=self._settings,
        ) as opened:
            yield opened


def _sent_offline(run_id: str) -> set[str]:
    """Offline there is no server to ask, and each `init` would make another folder."""
    settings = wandb.setup().settings
    if settings.mode not in ("offline", "dryrun"):
        return set()
    receipts = Path(settings.wandb_dir).glob(f"offline-run-*-{run_id}*/{_SENT}")
    newest = max(receipts, key=lambda receipt: receipt.stat().st_mtime_ns, default=None)
    return set(newest.read_text().split()) if newest else set()
