# docs/leaderboard.md explains entries and the site.
name: Leaderboard

on:
  pull_request:
    paths: ["results/entries/davis-cpu/**"]
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  verify:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v6
        with:
          path: submitted
          fetch-depth: 2
          persist-credentials: false
      - uses: astral-sh/setup-uv@v7
      - name: Install the base's uvcg, so that a submission cannot change its own judge
        run: |
          git -C submitted worktree add ../base HEAD^
          uv venv --directory base --python 3.11
          uv pip install --directory base --torch-backend cpu -c constraints.txt -e .
      - uses: actions/cache@v5
        with:
          path: |
            ~/.cache/huggingface
            ~/.local/share/uvcg
          key: leaderboard-${{ hashFiles('base/suites/davis-cpu.toml') }}
      - run: base/.venv/bin/uvcg fetch davis-cpu
      # Entries of the other suites need a GPU, so a maintainer verifies them by hand.
      - name: Verify each entry that is new or changed
        shell: bash
        run: |
          git -C submitted diff -z --name-only --diff-filter=d HEAD^ HEAD -- 'results/entries/davis-cpu/*.zip' |
            xargs -0 -I ENTRY base/.venv/bin/uvcg verify submitted/ENTRY --suite davis-cpu

  site:
    if: github.event_name != 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: read
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    concurrency: pages
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@v7
      - run: |
          uv venv --python 3.11
          uv pip install --torch-backend cpu -c constraints.txt -e .
          .venv/bin/python benchmarks/publish.py
      - uses: actions/upload-pages-artifact@v4
        with:
          path: build/site
      - id: deploy
        uses: actions/deploy-pages@v4
