#!lua flags=allow-oom
-- Pins digests, never shortening a pin. Gives 1 for each that names a whole blob.
local digests, ends = cmsgpack.unpack(ARGV[1]), now() + ARGV[2]

local whole = {}
for i, digest in ipairs(digests) do
  local first = call('ZADD', prefix .. 'pins', 'GT', ends, digest) == 1
  whole[i] = call('HEXISTS', prefix .. 'blobs', digest)
  local new = first and whole[i] == 0 and call('HEXISTS', prefix .. 'refs', digest) == 0
  call(new and 'SADD' or 'SREM', prefix .. 'new', digest)
end
return whole
