local function free(inbox)
  call('HDEL', prefix .. 'holders', inbox)
  local key = prefix .. 'inbox:' .. inbox
  if call('XLEN', key) == 0 then -- Unlike other types, a stream outlives its last entry.
    call('DEL', key)
  end
end

local function assigned_to(member)
  local holders, held = call('HGETALL', prefix .. 'holders'), {}
  for i = 1, #holders, 2 do
    if holders[i + 1] == member then
      held[#held + 1] = holders[i]
    end
  end
  return held
end

local function end_consumer(member)
  call('HDEL', prefix .. 'heads', member)
  for _, inbox in ipairs(assigned_to(member)) do
    free(inbox)
  end
end
