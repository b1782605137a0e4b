#!lua flags=allow-oom
-- Posts each report whose task the member still claims, and ends the claim if it is final. Gives 1 or 0 for each.
-- `details` has three words for each id: inbox, data, final. In place of true, `final` may be an `Ending`.
-- `incarnation` is empty unless tasks are being recovered. Then an intent from another incarnation of the server is
-- posted ahead of its task's report.
-- `onwards` has, by a report's position, its `Onward`. The answer for such a report is whether that was granted.
-- In place of `details`, many plain final reports for one inbox come as `bundled`: the inbox, and then their bundles.
-- If all of those are posted, the whole answer is 1.
-- uses: staged, inboxes, blob_refs, onward, endings, claims
local claims, intents, incarnation = prefix .. 'claimed:' .. ARGV[1], prefix .. 'intents:' .. ARGV[1], ARGV[2]
local ids, details, blob_refs, onwards, groups, bundled = unpack(cmsgpack.unpack(ARGV[3]))

local accepted = ask_each('SMISMEMBER', claims, ids)
local ended, is_ended = {}, {}
local whole = bundled and incarnation == '' and math.min(unpack(accepted)) == 1
if whole then
  for i = 2, #bundled do
    call('XADD', prefix .. 'inbox:' .. bundled[1], '*', '', bundled[i])
  end
  ended = ids
elseif bundled then
  for i = 2, #bundled do
    for _, data in ipairs(cmsgpack.unpack(bundled[i])) do
      local n = #details
      details[n + 1], details[n + 2], details[n + 3] = bundled[1], data, true
    end
  end
end
for i = 1, #details / 3 do
  local id, inbox, data, final = ids[i], details[3 * i - 2], details[3 * i - 1], details[3 * i]
  if is_ended[id] then
    accepted[i] = 0
  elseif accepted[i] == 1 then
    if blob_refs[id] then
      add_refs(blob_refs[id])
    end
    if onwards[i] then
      local granted = go_onward(ARGV[1], id, unpack(onwards[i]))
      accepted[i], data = granted and 1 or 0, granted and string.sub(data, 1, -2) .. cmsgpack.pack(granted) or data
    end
    local intent = incarnation ~= '' and call('HGET', intents, id)
    if intent then
      local written_in, message = unpack(cmsgpack.unpack(intent))
      if written_in ~= incarnation then
        post(inbox, message)
      end
    end
    if final == true or not (final and end_directly(inbox, final, groups)) then
      post(inbox, data)
    end
    if final then
      ended[#ended + 1], is_ended[id] = id, true
    end
  end
end
send_posted()
send_ended(groups)
end_claims(ARGV[1], ended, whole)
return whole or accepted
