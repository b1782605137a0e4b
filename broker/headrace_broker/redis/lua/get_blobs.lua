#!lua flags=no-writes
-- Gives the contents of each blob that has at most one chunk, and nil for the others.
local digests = cmsgpack.unpack(ARGV[1])

local contents = {}
for i, link in ipairs(ask_each('HMGET', prefix .. 'blobs', digests)) do
  local upload, count = string.match(link or '', '(.*):(.*)')
  if count == '1' then
    contents[i] = call('HGET', prefix .. 'chunks:' .. digests[i], upload .. ':0')
  else
    contents[i] = count == '0' and ''
  end
end
return contents
