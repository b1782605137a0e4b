#!lua flags=allow-oom
-- Deletes those of the blobs that aren't reserved, gives their digests, and adds them to `index` if there is one.
-- A reservation by the blob's writer alone doesn't count once it has less than `spent` seconds left.
-- uses: blobs
local spent, index, time = tonumber(ARGV[1]), ARGV[2], now()

local dropped = {}
for _, digest in ipairs(cmsgpack.unpack(ARGV[3])) do
  local ends = call('ZSCORE', prefix .. 'reservations', digest)
  local free = not ends or (tonumber(ends) - time <= spent and call('SISMEMBER', prefix .. 'new', digest) == 1)
  if free and call('HEXISTS', prefix .. 'refs', digest) == 0 then
    call('ZREM', prefix .. 'reservations', digest)
    call('ZREM', prefix .. 'unheld', digest)
    call('SREM', prefix .. 'new', digest)
    sweep_blob(digest, index, time)
    dropped[#dropped + 1] = digest
  end
end
return dropped
