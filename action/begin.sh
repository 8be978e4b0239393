#!/usr/bin/env bash
# The first step of action.yml.
set -euo pipefail
folder=$RUNNER_TEMP/graphkey

# GitHub keeps what a pull request saves apart from every branch. Other events, such as
# pull_request_target, can run a fork's code and save as the main branch. They only restore.
case $GITHUB_EVENT_NAME in
  push | schedule | workflow_dispatch | pull_request) saves=true ;;
  *) saves=false ;;
esac
# A cache's key may not have a comma, and one job's prefix must not be the start of another's.
job=$(printf '%s\n' "$GITHUB_WORKFLOW" "$GITHUB_JOB" "$KEY" | cksum | tr ' ' -)

{
  echo "folder=$folder"
  echo "saves=$saves"
  echo "prefix=graphkey-$RUNNER_OS-$RUNNER_ARCH-$job-"
} >>"$GITHUB_OUTPUT"
{
  echo "GRAPHKEY_DIR=$folder"
  echo "GRAPHKEY_ENABLE=1"
  echo "GRAPHKEY_DIRECT=$DIRECT"
  echo "GRAPHKEY_RUN_COMMAND=$COMMAND"
} >>"$GITHUB_ENV"

# Only a JavaScript action has a step at the job's end. A composite action can name one only by a
# path from the workspace, and a checkout would clean it out of the workspace itself.
rm -rf "$GITHUB_WORKSPACE/../graphkey-pruning"
cp -R "$GITHUB_ACTION_PATH/action/pruning" "$GITHUB_WORKSPACE/../graphkey-pruning"
