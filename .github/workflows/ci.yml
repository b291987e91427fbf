# docs/regressions.md explains these jobs, and how to adapt them.
name: CI

on:
  pull_request:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

defaults:
  run:
    shell: bash # Named, it runs with pipefail, so that `tee` cannot hide a broken gate.

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/cache@v5
        with:
          path: ~/.cache/huggingface
          key: test-models-${{ hashFiles('harness/models/*.py') }}
          restore-keys: test-models-
      - run: make lint
      - run: make test

  # Hosted runners differ from job to job, so a stored baseline says nothing about time. This job
  # times the pull request and its base on one machine, one straight after the other.
  gate:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 20
    env:
      OMP_NUM_THREADS: "1"
    steps:
      - uses: actions/checkout@v6
        with:
          path: new
          fetch-depth: 2
          persist-credentials: false
      - uses: astral-sh/setup-uv@v7
      - uses: actions/cache@v5
        with:
          path: ~/.cache/huggingface
          key: gate-models-${{ hashFiles('new/harness/models/*.py') }}
          restore-keys: gate-models-
      - name: Install both sides
        run: |
          # A pull request is checked out as a merge, whose first parent is its base.
          git -C new worktree add ../old HEAD^
          for side in old new; do
            uv venv --directory "$side" --python 3.11
            uv pip install --directory "$side" --torch-backend cpu -c constraints.txt -e .
          done
      - run: old/.venv/bin/uvcg fetch gate
      - name: Time both sides on the base's workload
        run: |
          for side in old new; do
            (cd "$side" && .venv/bin/pytest suites/ --suite ../old/suites/gate.toml --rounds 12 \
              --benchmark-json "../$side.json")
          done
      - name: Compare
        run: >-
          new/.venv/bin/uvcg compare old.json new.json
          --time-tolerance 0.15 --time-floor 0.05
          --markdown | tee -a "$GITHUB_STEP_SUMMARY"

  # The paper's workload against its budget, and against this GPU's run in results/benchmarks/.
  # Set the repository variable GPU_RUNNER to true once a runner has the label `gpu`. The job
  # skips pull requests, which would run a stranger's code on your machine.
  gpu:
    if: github.event_name != 'pull_request' && vars.GPU_RUNNER == 'true'
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 120
    env:
      UVCG_DEVICE: cuda
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@v7
      - name: Install
        run: |
          uv venv --python 3.11
          uv pip install --torch-backend auto -c constraints.txt -e '.[dev]'
      - run: .venv/bin/uvcg fetch quick && .venv/bin/uvcg fetch budget
      - run: .venv/bin/pytest -m gpu
      - run: .venv/bin/pytest suites/ --benchmark-save=gpu --benchmark-storage=runs/saved
      - name: Compare
        run: >-
          .venv/bin/uvcg compare results/benchmarks runs/saved
          --markdown | tee -a "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: gpu-run
          path: runs/saved
