# From this folder: prefect deploy --all
# The pools must exist, and their workers must have prefect-evals installed. Rename them to yours, and remove a lane
# deployment that you have no pool for.
name: prefect-evals
pull: []

deployments:
  - name: evaluate
    entrypoint: prefect_evals.flows.evaluation.evaluate
    description: Generate what the store lacks, score it, and publish a version.
    work_pool: {name: control}

  - name: build
    entrypoint: prefect_evals.flows.building.build
    description: Download, merge, export, quantise and compile what the spec's candidates need, and generate nothing.
    work_pool: {name: control}

  # Give it your spec, and make it active. Name the spec by its path or URL: in one written out here, `prefect deploy`
  # would take each template's double braces for a placeholder of its own, and strip them.
  - name: nightly
    entrypoint: prefect_evals.flows.evaluation.evaluate
    work_pool: {name: control}
    parameters:
      spec: s3://evals/specs/nightly.yaml
      store: s3://evals/store
    # A run that comes due waits for the one before it.
    concurrency_limit: 1
    schedules:
      - {slug: nightly, cron: "0 2 * * *", timezone: UTC, active: false}

  # One for each pool that a candidate may name. It bears the pool's name.
  - name: gpu
    entrypoint: prefect_evals.flows.lanes.lane
    work_pool: {name: gpu}

  - name: npu
    entrypoint: prefect_evals.flows.lanes.lane
    work_pool: {name: npu}
