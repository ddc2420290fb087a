# Copy to .gitea/workflows/stowage.yml, or .forgejo/workflows/stowage.yml. Set the variables
# STOWAGE_SOURCE and STOWAGE_REVISION to the Git URL and the commit that Stowage is to be built from,
# and the secret STOWAGE_TOKEN to a token with write:repository, write:issue and read:user.
name: Stowage

on:
  # This file is then the base's, and has the secret for a pull request from a fork too. Add no step
  # that checks out or runs what the pull request has.
  pull_request_target:
    branches: [main]
    types: [opened, reopened, synchronize, edited]
  push:
    branches: [main]

concurrency: stowage-${{ github.event.pull_request.number || 'base' }}

jobs:
  preview:
    runs-on: ubuntu-latest
    container: rust:1.95-bookworm
    strategy:
      fail-fast: false
      matrix:
        # One for each reconciler, with its --name and --path.
        include:
          - {name: default, path: .}
    steps:
      # The cache action needs Node.js.
      - run: apt-get update -qq && apt-get install -y -qq cmake libclang-dev nodejs
      - id: cache
        uses: actions/cache@v4
        with:
          path: /opt/stowage
          key: stowage-${{ vars.STOWAGE_REVISION }}
      - if: steps.cache.outputs.cache-hit != 'true'
        env:
          SOURCE: ${{ vars.STOWAGE_SOURCE }}
          REVISION: ${{ vars.STOWAGE_REVISION }}
        run: cargo install --locked --root /opt/stowage --git "$SOURCE" --rev "$REVISION" stowage-gitops
      - env:
          STOWAGE_GIT_TOKEN: ${{ secrets.STOWAGE_TOKEN }}
          PULL: ${{ github.event.pull_request.number }}
          NAME: ${{ matrix.name }}
          FOLDER: ${{ matrix.path }}
        run: |
          if [ -n "$PULL" ]; then set -- --pull "$PULL" --post; else set -- --refresh --base main; fi
          /opt/stowage/bin/stowage preview "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY.git" "$@" \
            --forge gitea --name "$NAME" --path "$FOLDER"
