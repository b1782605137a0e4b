#!lua
-- Stores blobs of one chunk each, and deletes any unfinished uploads of them.
-- Refused at maxmemory, unless it is loaded with allow-oom.
-- uses: staged
local upload = ARGV[1]

for _, blob in ipairs(cmsgpack.unpack(ARGV[2])) do
  local digest, key = blob[1], prefix .. 'chunks:' .. blob[1]
  if call('HSETNX', prefix .. 'blobs', digest, upload .. ':1') == 1 then
    call('UNLINK', key)
    call('HSET', key, upload .. ':0', blob[2])
    call('ZADD', prefix .. 'reservations', 'NX', '0', digest)
  end
end
return 'whole'
