#!lua flags=no-writes
-- Gives the name, length and first id of each lane that has tasks.
local lanes = {}
for i, lane in ipairs(call('SMEMBERS', prefix .. 'lanes')) do
  local key = prefix .. 'lane:' .. lane
  lanes[i] = {lane, call('ZCARD', key), call('ZRANGE', key, '0', '0')[1]}
end
return lanes
