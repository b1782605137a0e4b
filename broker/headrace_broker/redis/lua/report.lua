#!lua flags=allow-oom
-- Posts each report whose task the member still claims, and ends the claim if it is final. Gives 1 or 0 for each.
-- `details` has three words for each id: inbox, data, final.
-- uses: inboxes, blob_refs
local claims = prefix .. 'claims:' .. ARGV[1]
local ids, details, blob_refs = unpack(cmsgpack.unpack(ARGV[2]))

local accepted = ask_each('SMISMEMBER', claims, ids)
local ended, is_ended, any = {}, {}, false
for i = 1, #ids do
  local id, inbox, data, final = ids[i], details[3 * i - 2], details[3 * i - 1], details[3 * i]
  if is_ended[id] then
    accepted[i] = 0
  elseif accepted[i] == 1 then
    any = true
    post(inbox, data)
    if final then
      ended[#ended + 1], is_ended[id] = id, true
    end
  end
end
send_posted()

call_each('SREM', claims, ended)
call_each('SREM', prefix .. 'aborts', ended)
call_each('HDEL', prefix .. 'tasks', ended)
if any then
  add_refs(blob_refs)
end
return accepted
