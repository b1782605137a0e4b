#!lua flags=allow-oom
-- What `report.lua` does for reports whose endings are alike and all take effect, at less cost. It then gives 1.
-- Otherwise it changes nothing, and gives 0. Each ending has two fields: `firsts` and `seconds` are their values.
-- uses: staged, inboxes, endings, claims
local claims = prefix .. 'claimed:' .. ARGV[1]
local group, ids, records, first, firsts, second, seconds, notices = unpack(cmsgpack.unpack(ARGV[2]))

open_group(group)
if not group.valid or math.min(unpack(call('SMISMEMBER', claims, unpack(ids)))) == 0 then
  return 0
end
local keys, before = {}, prefix .. 'r:'
for i = 1, #records do
  keys[i] = before .. records[i]
  if call('HDEL', keys[i], 'd') == 0 then
    for opened = 1, i - 1 do
      call('HSET', keys[opened], 'd', '')
    end
    return 0
  end
end
local scores, time = group.scores, group[2]
for i = 1, #records do
  call('HSET', keys[i], first, firsts[i], second, seconds[i])
  scores[2 * i - 1], scores[2 * i] = time, records[i]
end
group.count, group.records, group.notices = #records, records, {notices}
send_ended({group})
end_claims(ARGV[1], ids, #ids > 1)
return 1
