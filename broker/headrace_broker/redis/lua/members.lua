#!lua flags=no-writes
-- Gives each member's name and advert, and 1 if its lease lasts longer than `margin` seconds.
-- uses: leases
local margin = tonumber(ARGV[1])
-- A shut store has no members, and may have a string here: see `gate.lua`.
local adverts, members = redis.pcall('HGETALL', prefix .. 'adverts'), {}
if adverts.err and not string.find(adverts.err, 'WRONGTYPE') then
  return adverts
end
for i = 1, #adverts, 2 do
  members[#members + 1] = {adverts[i], adverts[i + 1], alive(adverts[i], margin) and 1 or 0}
end
return members
