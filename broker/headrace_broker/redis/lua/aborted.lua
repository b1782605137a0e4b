#!lua flags=no-writes
-- Gives those of the ids that were recalled with `abort`, or that the member doesn't claim.
local member, ids = ARGV[1], cmsgpack.unpack(ARGV[2])

local claimed = ask_each('SMISMEMBER', prefix .. 'claimed:' .. member, ids)
local recalled = ask_each('SMISMEMBER', prefix .. 'aborts', ids)
local aborted = {}
for i, id in ipairs(ids) do
  if claimed[i] == 0 or recalled[i] == 1 then
    aborted[#aborted + 1] = id
  end
end
return aborted
