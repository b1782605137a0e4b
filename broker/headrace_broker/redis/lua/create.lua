#!lua
-- Admits new records and takes holds. Gives each record's earlier origin, or nil.
-- Without allow-oom, Redis refuses the whole script at maxmemory.
-- uses: inboxes, records, holds
local creations, holds = unpack(cmsgpack.unpack(ARGV[1]))

hold(holds)
return create(creations)
