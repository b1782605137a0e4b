local function alive(member)
  local ends = call('HGET', prefix .. 'lease_ends', member)
  return ends and tonumber(ends) > now()
end
