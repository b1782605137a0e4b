#!lua flags=allow-oom
-- Deletes up to `limit` blobs that have no pin and that no owner has held for `grace`. Gives their digests.
-- Each digest that it looks at leaves the set it was found in, so none is looked at twice for nothing.
-- uses: blobs
local grace, limit = tonumber(ARGV[1]), ARGV[2]
local pins, unheld, time = prefix .. 'pins', prefix .. 'unheld', now()

for _, digest in ipairs(call('ZRANGE', pins, '-inf', time, 'BYSCORE', 'LIMIT', '0', limit)) do
  call('ZREM', pins, digest)
  call('SREM', prefix .. 'new', digest)
  if call('HEXISTS', prefix .. 'refs', digest) == 0 then
    call('ZADD', unheld, 'NX', '-inf', digest)
  end
end

local swept = {}
for _, digest in ipairs(call('ZRANGE', unheld, '-inf', time - grace, 'BYSCORE', 'LIMIT', '0', limit)) do
  call('ZREM', unheld, digest)
  if not call('ZSCORE', pins, digest) then -- Otherwise it comes back when its pin ends.
    drop_blob(digest)
    swept[#swept + 1] = digest
  end
end
return swept
