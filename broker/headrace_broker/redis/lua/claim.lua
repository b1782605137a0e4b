#!lua flags=allow-oom
-- Moves the best `limit` tasks of the served subqueues to a member's claims, and gives their data; nil if it has no
-- lease. It takes fewer if their data would pass MAX_BYTES, but at least one.
-- The caller may just have consumed a wake-up, so every served subqueue that still has tasks gets its own back.
-- uses: leases, wakeups, merge
local member, limit, served = ARGV[1], tonumber(ARGV[2]), ARGV[3]
local MAX_BYTES = 4194304

local subqueues = {}
for _, subqueue in ipairs(call('SMEMBERS', prefix .. 'subqueues')) do
  if string.find(served, '\255' .. subqueue .. '\255', 1, true) then
    subqueues[#subqueues + 1] = subqueue
  end
end
if #subqueues == 0 then
  return {}
end

local tasks = false
if alive(member) then
  local ids, sources = best_ids(subqueues, limit)
  tasks = ask_each('HMGET', prefix .. 'tasks', ids)
  local count, bytes = #ids, 0
  for i = 1, count do
    bytes = bytes + #(tasks[i] or '')
    if bytes > MAX_BYTES and i > 1 then
      ids[i], tasks[i] = nil, nil
    end
  end
  remove_first(subqueues, sources, #ids)
  call_each('SADD', prefix .. 'claimed:' .. member, ids)
end

for _, subqueue in ipairs(subqueues) do
  if call('EXISTS', prefix .. 'lane:' .. subqueue) == 1 then
    add_wakeup(subqueue)
  else
    unlist(subqueue)
  end
end
return tasks
