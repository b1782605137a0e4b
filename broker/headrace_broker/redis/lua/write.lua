#!lua flags=allow-oom
-- Applies a batch without a fence.
-- uses: staged, inboxes, records, blob_refs, wakeups, steps, format
require_format()
take(cmsgpack.unpack(ARGV[1]))
