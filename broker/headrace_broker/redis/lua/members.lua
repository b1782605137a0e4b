#!lua flags=no-writes
-- Gives each member's name and advert, and 1 if it is alive.
-- uses: leases
local adverts, members = call('HGETALL', prefix .. 'adverts'), {}
for i = 1, #adverts, 2 do
  members[#members + 1] = {adverts[i], adverts[i + 1], alive(adverts[i]) and 1 or 0}
end
return members
