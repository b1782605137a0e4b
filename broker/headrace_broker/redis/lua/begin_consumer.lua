#!lua flags=allow-oom
-- Ends the member's earlier consumer, and begins one with no inboxes.
-- uses: consumers
local member, head = ARGV[1], ARGV[2]

end_consumer(member)
call('HSET', prefix .. 'heads', member, head)
