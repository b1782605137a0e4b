local function free(inbox)
  call('HDEL', prefix .. 'holders', inbox)
  local key = prefix .. 'inbox:' .. inbox
  if call('XLEN', key) == 0 then -- Unlike other types, a stream outlives its last entry.
    call('DEL', key)
  end
end

local function assigned_to(member)
  local assignees, inboxes = call('HGETALL', prefix .. 'holders'), {}
  for i = 1, #assignees, 2 do
    if assignees[i + 1] == member then
      inboxes[#inboxes + 1] = assignees[i]
    end
  end
  return inboxes
end

local function end_consumer(member)
  call('HDEL', prefix .. 'fences', member)
  for _, inbox in ipairs(assigned_to(member)) do
    free(inbox)
  end
end
