#!lua flags=allow-oom
-- Sets the end of a member's lease; with an advert, also lists it. Gives 1 if it was listed before.
-- uses: staged, wakeups, format
local member, ttl, advert = ARGV[1], tonumber(ARGV[2]), ARGV[3]

require_format()
local listed = call('HEXISTS', prefix .. 'lease_ends', member)
if advert then
  call('HSET', prefix .. 'adverts', member, advert)
end
if advert or listed == 1 then
  call('HSET', prefix .. 'lease_ends', member, ttl > 0 and now() + ttl or 0)
end
return listed
