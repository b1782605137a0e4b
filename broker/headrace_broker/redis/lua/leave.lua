#!lua flags=allow-oom
-- Unlists a member and ends its consumer, unless it is alive or has claims.
-- uses: leases, consumers
local member = ARGV[1]

if not alive(member) and call('EXISTS', prefix .. 'claimed:' .. member) == 0 then
  call('HDEL', prefix .. 'lease_ends', member)
  call('HDEL', prefix .. 'adverts', member)
  end_consumer(member)
end
