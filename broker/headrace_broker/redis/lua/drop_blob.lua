#!lua flags=allow-oom
-- Deletes a blob's contents. Its reservation and the references to it stay.
-- uses: blobs
drop_blob(ARGV[1])
