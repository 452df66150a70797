# Copy this to .github/workflows/, and name your own spec and requirements.
name: Evaluate

on:
  pull_request:
  # A pull request can read the caches of main, but not those of other pull requests.
  push:
    branches: [main]

permissions:
  contents: read
  pull-requests: write

concurrency:
  group: evaluate-${{ github.ref }}

jobs:
  evaluate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
          cache: pip
      - name: Install prefect-evals and an engine
        run: pip install -r requirements.txt

      # A cache never changes, so each run saves a new one, and starts from the newest.
      - name: Restore the store
        uses: actions/cache/restore@v4
        with:
          path: evals-store
          key: evals-store-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: evals-store-

      - name: Evaluate
        run: prefect-evals run evals.yaml --store evals-store --junit results/junit.xml --markdown results/verdict.md

      # The steps below also run when the gate does not pass.
      - name: Save the store
        if: always() && hashFiles('evals-store/store.json') != ''
        uses: actions/cache/save@v4
        with:
          path: evals-store
          key: evals-store-${{ github.run_id }}-${{ github.run_attempt }}

      - name: Show the verdict on the run's page
        if: always() && hashFiles('results/verdict.md') != ''
        run: cat results/verdict.md >> "$GITHUB_STEP_SUMMARY"

      # The token of a pull request from a fork cannot write a comment.
      - name: Post the verdict
        if: >-
          always() && hashFiles('results/verdict.md') != ''
          && github.event.pull_request.head.repo.full_name == github.repository
        env:
          GH_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.html_url }}
        run: gh pr comment "$PULL_REQUEST" --body-file results/verdict.md --edit-last --create-if-none

      - name: Keep the results
        if: always() && hashFiles('results/junit.xml') != ''
        uses: actions/upload-artifact@v4
        with:
          name: results
          path: results
