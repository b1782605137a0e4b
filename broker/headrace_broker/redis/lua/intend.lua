#!lua flags=allow-oom
-- Records an intent for each task that the member still claims, and gives the ids of those.
-- `report.lua` reads and deletes them.
-- uses: staged
local member, incarnation, intents = ARGV[1], ARGV[2], cmsgpack.unpack(ARGV[3])

local recorded = {}
for _, intent in ipairs(intents) do
  local id, message = intent[1], intent[2]
  if call('SISMEMBER', prefix .. 'claimed:' .. member, id) == 1 then
    call('HSET', prefix .. 'intents:' .. member, id, cmsgpack.pack({incarnation, message}))
    recorded[#recorded + 1] = id
  end
end
return recorded
