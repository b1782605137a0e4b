#!lua flags=allow-oom
-- Deletes a blob's contents. Its pin and its blob_refs stay.
-- uses: blobs
drop_blob(ARGV[1])
