# Add to .gitlab-ci.yml. Set the variables STOWAGE_SOURCE and STOWAGE_REVISION to the Git URL and the
# commit that Stowage is to be built from, and the masked variable STOWAGE_GIT_TOKEN to a project
# access token with the scope `api`. A job's own token can write neither notes nor statuses.
#
# GitLab runs the merge request's version of this file, so whoever can push a branch can read that
# token and skip this job. If that is too much trust, let the reconciler preview instead.
stowage:
  image: rust:1.95-bookworm
  rules:
    - if: $CI_MERGE_REQUEST_TARGET_BRANCH_NAME == $CI_DEFAULT_BRANCH
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  parallel:
    # One for each reconciler, with its --name and --path.
    matrix:
      - {NAME: default, FOLDER: .}
  resource_group: stowage-$NAME
  variables:
    GIT_STRATEGY: none
  cache:
    key: stowage-$STOWAGE_REVISION
    paths: [stowage-$STOWAGE_REVISION]
  script:
    - |
      root=$PWD/stowage-$STOWAGE_REVISION
      if [ ! -x "$root/bin/stowage" ]; then
        apt-get update -qq && apt-get install -y -qq cmake libclang-dev
        cargo install --locked --root "$root" --git "$STOWAGE_SOURCE" --rev "$STOWAGE_REVISION" stowage-gitops
      fi
    - |
      if [ -n "$CI_MERGE_REQUEST_IID" ]; then set -- --pull "$CI_MERGE_REQUEST_IID" --post; else set -- --refresh --base "$CI_DEFAULT_BRANCH"; fi
      "$root/bin/stowage" preview "${CI_MERGE_REQUEST_PROJECT_URL:-$CI_PROJECT_URL}.git" "$@" \
        --forge gitlab --forge-api "$CI_API_V4_URL" --name "$NAME" --path "$FOLDER"
