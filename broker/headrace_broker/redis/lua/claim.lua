#!lua flags=allow-oom
-- Moves the best `limit` tasks of the served lanes to a member's claims, and gives their data; nil if it has no lease.
-- The caller may just have popped a bell, so every served lane that still has tasks is rung again.
-- uses: leases, bells, merge
local member, limit, served = ARGV[1], tonumber(ARGV[2]), ARGV[3]

local lanes = {}
for _, lane in ipairs(call('SMEMBERS', prefix .. 'lanes')) do
  if string.find(served, '\255' .. lane .. '\255', 1, true) then
    lanes[#lanes + 1] = lane
  end
end
if #lanes == 0 then
  return {}
end

local ids = alive(member) and pop_best(lanes, limit)
for _, lane in ipairs(lanes) do
  if call('EXISTS', prefix .. 'lane:' .. lane) == 1 then
    ring(lane)
  else
    retire(lane)
  end
end
if not ids then
  return false
end
call_each('SADD', prefix .. 'claims:' .. member, ids)
return ask_each('HMGET', prefix .. 'tasks', ids)
