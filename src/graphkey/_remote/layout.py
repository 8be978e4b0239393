"""The names of a remote's objects. docs/formats.md says how writers and pruners use them."""

# Format 1 keeps each entry's blobs apart. It is read and pruned, but no longer written.
OLD_MANIFESTS, OLD_BLOBS = "graphkey-v1/records", "graphkey-v1/blobs"
MANIFESTS, BLOBS = "graphkey-v2/records", "graphkey-v2/blobs"
# A writer's manifest while it uploads, and a pruner's list of what it is about to delete.
UPLOADING, DOOMED = "graphkey-v2/uploading", "graphkey-v2/doomed"

# How long each is believed, in case that its author was killed.
UPLOADING_SECONDS, DOOMED_SECONDS = 24 * 3600, 3600
