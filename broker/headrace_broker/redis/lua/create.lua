#!lua
-- Admits new records and takes blob_refs. Gives each record's earlier origin, or nil.
-- Without allow-oom, Redis refuses the whole script at maxmemory.
-- uses: inboxes, records, blob_refs
local creations, blob_refs = unpack(cmsgpack.unpack(ARGV[1]))

add_refs(blob_refs)
return create(creations)
