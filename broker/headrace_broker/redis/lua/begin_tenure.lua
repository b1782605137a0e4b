#!lua flags=allow-oom
-- Ends the member's earlier tenure, and begins one with no inboxes.
-- uses: tenures
local member, head = ARGV[1], ARGV[2]

end_tenure(member)
call('HSET', prefix .. 'heads', member, head)
