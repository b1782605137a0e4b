#!lua flags=allow-oom
-- Ends the member's earlier consumer, and begins one with no inboxes.
-- uses: consumers, wakeups, format
local member, fence = ARGV[1], ARGV[2]

require_format()
end_consumer(member)
call('HSET', prefix .. 'fences', member, fence)
