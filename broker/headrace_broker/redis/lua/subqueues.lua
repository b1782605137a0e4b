#!lua flags=no-writes
-- Gives the name, length and first id of each subqueue that has tasks.
local subqueues = {}
for i, subqueue in ipairs(call('SMEMBERS', prefix .. 'subqueues')) do
  local key = prefix .. 'lane:' .. subqueue
  subqueues[i] = {subqueue, call('ZCARD', key), call('ZRANGE', key, '0', '0')[1]}
end
return subqueues
