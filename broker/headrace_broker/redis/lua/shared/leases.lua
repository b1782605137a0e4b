local function alive(member, margin)
  local ends = call('HGET', prefix .. 'lease_ends', member)
  return ends and tonumber(ends) > now() + (margin or 0)
end
