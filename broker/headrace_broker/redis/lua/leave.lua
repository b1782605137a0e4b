#!lua flags=allow-oom
-- Unlists a member and ends its tenure, unless it is alive or has claims.
-- uses: leases, tenures
local member = ARGV[1]

if not alive(member) and call('EXISTS', prefix .. 'claims:' .. member) == 0 then
  call('HDEL', prefix .. 'leases', member)
  call('HDEL', prefix .. 'adverts', member)
  end_tenure(member)
end
