#!lua
-- Does what `Launch` describes for several creations, and gives 1. If a licence isn't on offer or one of the records
-- exists, it writes nothing and gives 0. Without allow-oom, Redis refuses the whole script at maxmemory.
-- A group is what launches share. It begins with its own number of words and that of each launch, and then
-- licence, flow, index, subqueue, rank, and whether more are likely to follow. A launch's words are its record, the id
-- and the data of its task, and the fields with their values. References to blobs may follow the list of all words.
-- Lua is slow to grow a table, so there are few, and each begins with room for one launch.
-- uses: staged, wakeups, blob_refs
local words, blob_refs = cmsgpack.unpack(ARGV[1])
local HEAD = 8
local keys, count, at = {false}, 0, 1

while words[at] do
  if call('HEXISTS', prefix .. 'r:routes', words[at + 2]) == 0 then
    return 0
  end
  local following = at + words[at]
  for i = at + HEAD, following - 1, words[at + 1] do
    count = count + 1
    keys[count] = prefix .. 'r:' .. words[i]
  end
  at = following
end
if call('GET', prefix .. 'format') ~= FORMAT or call('EXISTS', unpack(keys)) > 0 then
  return 0
end

local time = call('TIME')
time, count, at = time[1] .. string.sub('.00000', 1, 7 - #time[2]) .. time[2], 0, 1
while words[at] do
  local following, each = at + words[at], words[at + 1]
  local flow, index, subqueue, rank, in_streak = unpack(words, at + 3, at + HEAD - 1)
  local listed, tasks, ranks, n = {false, false}, {false, false}, {false, false}, 0
  for i = at + HEAD, following - 1, each do
    count, n = count + 1, n + 2
    call('HSET', keys[count], unpack(words, i + 3, i + each - 1))
    listed[n - 1], tasks[n - 1], ranks[n - 1] = time, words[i + 1], rank
    listed[n], tasks[n], ranks[n] = words[i], words[i + 2], words[i + 1]
  end
  -- A subqueue that had tasks has its wake-up, or a claimer has just taken that and is about to claim.
  local was_empty = call('SADD', prefix .. 'subqueues', subqueue) == 1
  if was_empty or not in_streak then
    add_wakeup(subqueue, in_streak)
  end
  local growing = was_empty and in_streak
  add_scores(prefix .. 'i:' .. index, listed, growing)
  add_scores(prefix .. 'lane:' .. subqueue, ranks, growing)
  call('HSET', prefix .. 'tasks', unpack(tasks))
  call('ZADD', prefix .. 'i:flows', 'NX', time, flow)
  at = following
end
if blob_refs then
  add_refs(blob_refs)
end
return 1
