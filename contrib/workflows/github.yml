# Copy to .github/workflows/stowage.yml. Set the repository variables STOWAGE_SOURCE and
# STOWAGE_REVISION to the Git URL and the commit that Stowage is to be built from.
name: Stowage

on:
  # This file is then the base's, and may comment on a pull request from a fork. Add no step that
  # checks out or runs what the pull request has.
  pull_request_target:
    branches: [main]
    types: [opened, reopened, synchronize, edited]
  push:
    branches: [main]

permissions:
  contents: read
  pull-requests: write
  statuses: write

concurrency: stowage-${{ github.event.pull_request.number || 'base' }}

jobs:
  preview:
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        # One for each reconciler, with its --name and --path.
        include:
          - {name: default, path: .}
    steps:
      - id: cache
        uses: actions/cache@v5
        with:
          path: ~/stowage
          key: stowage-${{ vars.STOWAGE_REVISION }}
      - if: steps.cache.outputs.cache-hit != 'true'
        env:
          SOURCE: ${{ vars.STOWAGE_SOURCE }}
          REVISION: ${{ vars.STOWAGE_REVISION }}
        run: cargo install --locked --root ~/stowage --git "$SOURCE" --rev "$REVISION" stowage-gitops
      - env:
          STOWAGE_GIT_TOKEN: ${{ github.token }}
          PULL: ${{ github.event.pull_request.number }}
          NAME: ${{ matrix.name }}
          FOLDER: ${{ matrix.path }}
        run: |
          if [ -n "$PULL" ]; then set -- --pull "$PULL" --post; else set -- --refresh --base main; fi
          ~/stowage/bin/stowage preview "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY.git" "$@" \
            --forge github --name "$NAME" --path "$FOLDER"
