#!lua
-- Admits new records with their references to blobs. Gives each record's earlier origin, or nil.
-- Without allow-oom, Redis refuses the whole script at maxmemory.
-- uses: staged, inboxes, records, blob_refs, wakeups, format
local creations, blob_refs = unpack(cmsgpack.unpack(ARGV[1]))

require_format()
add_refs(blob_refs)
local origins = create(creations)
if origins[1] then -- A repeat must write something too, or Redis wouldn't wait for a replica to have the first try.
  call('SET', prefix .. 'confirmed', '')
end
return origins
