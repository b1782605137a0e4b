-- Deletes tasks that a member has claimed. Pass `likely_all` if they may well be all that it has.
local function end_claims(member, ids, likely_all)
  local claims, intents = prefix .. 'claimed:' .. member, prefix .. 'intents:' .. member
  if likely_all and call('SCARD', claims) == #ids then
    call('DEL', claims)
  else
    call_each('SREM', claims, ids)
  end
  call_each('HDEL', prefix .. 'tasks', ids)
  if call('EXISTS', intents, prefix .. 'aborts', prefix .. 'recalled') > 0 then
    call_each('SREM', prefix .. 'recalled', ids)
    call_each('SREM', prefix .. 'aborts', ids)
    call_each('HDEL', intents, ids)
  end
end
