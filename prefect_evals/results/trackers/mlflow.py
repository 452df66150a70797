"""MLflow, at MLFLOW_TRACKING_URI. Only its client is used, so a run that the caller has open is left alone."""

import json
import os
import time

from mlflow import MlflowClient, MlflowException
from mlflow.entities import Dataset, DatasetInput, Metric, Param, Run, RunTag

from prefect_evals.results.trackers.base import TrackedRun
from prefect_evals.spec.export import Export

_ID_TAG = "prefect_evals.id"
_ROWS_FILE = "rows.json"
# Its own defaults wait four minutes for a server that is down.
_PATIENCE = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2", "MLFLOW_HTTP_REQUEST_TIMEOUT": "20"}


class MlflowExporter:
    def __init__(self, export: Export) -> None:
        for name, value in _PATIENCE.items():
            os.environ.setdefault(name, value)
        self._export = export
        self._client = MlflowClient()
        experiment = self._client.get_experiment_by_name(export.project)
        self._experiment = experiment.experiment_id if experiment else self._client.create_experiment(export.project)

    def send(self, run: TrackedRun) -> bool:
        """Each part is checked by itself, so an export that was cut short is completed."""
        found = self._find(run) or self._client.create_run(self._experiment, None, {_ID_TAG: run.id}, run.candidate)
        run_id, known, now = found.info.run_id, found.data, int(time.time() * 1000)
        metrics = [Metric(key, value, now, run.step) for key, value in run.metrics.items() if key not in known.metrics]
        params = [Param(key, value) for key, value in run.lineage.items() if key not in known.params]
        tags = [RunTag(key, value) for key, value in run.labels.items() if known.tags.get(key) != value]
        outdated = [key for key in run.outdated_labels if key in known.tags]
        lacks_rows = self._export.rows and _ROWS_FILE not in known.tags.get("mlflow.loggedArtifacts", "")
        is_open = found.info.status != "FINISHED"
        if metrics or params or tags:
            self._client.log_batch(run_id, metrics, params, tags)
        for key in outdated:
            self._client.delete_tag(run_id, key)
        if lacks_rows:
            self._log_rows(run_id, run)
        if is_open:
            version = Dataset(run.evaluation, run.version, "prefect-evals", json.dumps({"uri": run.uri}))
            self._client.log_inputs(run_id, [DatasetInput(version, [])])
            self._client.set_terminated(run_id)
        return bool(metrics or params or tags or outdated or lacks_rows or is_open)

    def move_alias(self, run: TrackedRun) -> None:
        name, _, alias = str(self._export.alias).partition("@")
        found = self._find(run)
        assert found
        run_id = found.info.run_id
        try:
            self._client.create_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        versions = self._client.search_model_versions(f"run_id = '{run_id}'")
        version = next((version for version in versions if version.name == name), None)
        if not version:
            # An external model has a record, and no weights.
            tags = {"mlflow.model.isExternal": "true"}
            model = self._client.create_logged_model(self._experiment, None, run_id, tags, run.lineage)
            self._client.finalize_logged_model(model.model_id, "READY")
            version = self._client.create_model_version(name, model.model_uri, run_id, model_id=model.model_id)
        self._client.set_registered_model_alias(name, alias, version.version)

    def _find(self, run: TrackedRun) -> Run | None:
        runs = self._client.search_runs([self._experiment], f"tags.`{_ID_TAG}` = '{run.id}'", order_by=["start_time"])
        return runs[0] if runs else None

    def _log_rows(self, run_id: str, run: TrackedRun) -> None:
        """The file that `log_table` would write. That goes through pandas, which would take the id 007 for 7."""
        rows = list(run.read_rows())
        table = {"columns": list(rows[0]), "data": [list(row.values()) for row in rows]}
        self._client.log_text(run_id, json.dumps(table), _ROWS_FILE)
        self._client.set_tag(run_id, "mlflow.loggedArtifacts", json.dumps([{"path": _ROWS_FILE, "type": "table"}]))
