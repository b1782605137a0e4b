#!lua flags=allow-oom
-- Reserves digests, never shortening a reservation. Gives 1 for each that names a whole blob.
-- uses: staged
local ends, digests = now() + ARGV[1], cmsgpack.unpack(ARGV[2])

local whole = {}
for i, digest in ipairs(digests) do
  local first = call('ZADD', prefix .. 'reservations', 'GT', ends, digest) == 1
  whole[i] = call('HEXISTS', prefix .. 'blobs', digest)
  local new = first and whole[i] == 0 and call('HEXISTS', prefix .. 'refs', digest) == 0
  call(new and 'SADD' or 'SREM', prefix .. 'new', digest)
end
return whole
