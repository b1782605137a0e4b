#!lua flags=allow-oom
-- Applies a batch without a fence.
-- uses: inboxes, records, blob_refs, wakeups, steps
take(cmsgpack.unpack(ARGV[1]))
