-- `end_directly` does what `Ending` describes, and tells whether it took effect. `send_ended` must follow.
-- A group is what several endings share: licence, time, the index to leave and the one to join, channel.
local ENDING_SECONDS = 1

local function open_group(group)
  group.valid = call('HEXISTS', prefix .. 'r:routes', group[1]) == 1 and math.abs(group[2] - now()) <= ENDING_SECONDS
  group.count, group.records, group.scores, group.notices = 0, {}, {}, {}
end

-- `words`: the number of its group, record, notice, message, and then fields and their values.
local function end_directly(inbox, words, groups)
  local group, record = groups[words[1]], words[2]
  if not group.count then
    open_group(group)
  end
  local key = prefix .. 'r:' .. record
  if call('HDEL', key, 'd') == 0 or not group.valid then
    return false
  end
  call('HSET', key, unpack(words, 5))
  local n, scores = group.count + 1, group.scores
  group.count, group.records[n], group.notices[n] = n, record, words[3]
  scores[2 * n - 1], scores[2 * n] = group[2], record
  if words[4] ~= '' then
    post(inbox, words[4])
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
