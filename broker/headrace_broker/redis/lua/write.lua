#!lua flags=allow-oom
-- Applies a batch without a fence.
-- uses: inboxes, records, holds, bells, steps
take(cmsgpack.unpack(ARGV[1]))
