local function alive(member)
  local ends = call('HGET', prefix .. 'leases', member)
  return ends and tonumber(ends) > now()
end
