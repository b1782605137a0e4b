#!lua flags=allow-oom
-- Moves the best `limit` tasks of the served subqueues to a member's claims, and gives their data; nil if it has no lease.
-- The caller may just have popped a wakeup, so every served subqueue that still has tasks is rung again.
-- uses: leases, wakeups, merge
local member, limit, served = ARGV[1], tonumber(ARGV[2]), ARGV[3]

local subqueues = {}
for _, subqueue in ipairs(call('SMEMBERS', prefix .. 'lanes')) do
  if string.find(served, '\255' .. subqueue .. '\255', 1, true) then
    subqueues[#subqueues + 1] = subqueue
  end
end
if #subqueues == 0 then
  return {}
end

local ids = alive(member) and pop_best(subqueues, limit)
for _, subqueue in ipairs(subqueues) do
  if call('EXISTS', prefix .. 'lane:' .. subqueue) == 1 then
    add_wakeup(subqueue)
  else
    retire(subqueue)
  end
end
if not ids then
  return false
end
call_each('SADD', prefix .. 'claims:' .. member, ids)
return ask_each('HMGET', prefix .. 'tasks', ids)
