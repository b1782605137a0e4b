-- `end_directly` does what `Ending` describes, and tells whether it took effect. `send_ended` must follow.
-- A group is what several endings share: licence, time, the index to leave and the one to join, channel.
local ENDING_SECONDS = 1

local function open_group(group)
  group.valid = call('HEXISTS', prefix .. 'r:routes', group[1]) == 1 and math.abs(group[2] - now()) <= ENDING_SECONDS
  group.count, group.records, group.scores, group.notices = 0, {}, {}, {}
end

-- From `at` on, `words` has the number of its group, record, notice, message, how many words follow, and then fields and
-- their values. All endings share that one table, because Lua is slow to grow a new one.
local function end_directly(inbox, words, at, groups)
  local group, record = groups[words[at]], words[at + 1]
  if not group.count then
    open_group(group)
  end
  local key = prefix .. 'r:' .. record
  if call('HDEL', key, 'd') == 0 or not group.valid then
    return false
  end
  call('HSET', key, unpack(words, at + 5, at + 4 + words[at + 4]))
  local n, scores = group.count + 1, group.scores
  group.count, group.records[n], group.notices[n] = n, record, words[at + 2]
  scores[2 * n - 1], scores[2 * n] = group[2], record
  if words[at + 3] ~= '' then
    post(inbox, words[at + 3])
  end
  return true
end

local function send_ended(groups)
  for _, group in ipairs(groups) do
    if group.valid and group.count > 0 then
      call_each('ZREM', prefix .. 'i:' .. group[3], group.records)
      add_scores(prefix .. 'i:' .. group[4], group.scores)
      if group[5] ~= '' then
        call(PUBLISH, group[5], struct.pack('>BI4', 0xdd, group.count) .. table.concat(group.notices))
      end
    end
  end
end
