#!lua flags=allow-oom
-- Pins digests, never shortening a pin. Gives 1 for each that names a whole blob.
local digests, ends = cmsgpack.unpack(ARGV[1]), now() + ARGV[2]

local whole = {}
for i, digest in ipairs(digests) do
  call('ZADD', prefix .. 'pins', 'GT', ends, digest)
  whole[i] = call('HEXISTS', prefix .. 'blobs', digest)
end
return whole
