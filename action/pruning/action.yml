name: graphkey's pruning
description: At the job's end, removes the entries that the job did not use
runs:
  using: node20
  main: begin.js
  post: end.js
