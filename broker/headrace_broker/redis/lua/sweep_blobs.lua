#!lua flags=allow-oom
-- Deletes up to `limit` blobs that aren't reserved and that no owner has referenced for `grace`. Gives their digests,
-- and adds them to `index` if there is one. Also deletes the pieces of large requests whose senders have died.
-- Each digest that it looks at leaves the set it was found in, so the next sweep doesn't look at it again.
-- uses: blobs, expiry
local grace, limit, index = tonumber(ARGV[1]), ARGV[2], ARGV[3]
local reservations, unheld, time = prefix .. 'reservations', prefix .. 'unheld', now()

expire(limit)

local swept = {}
for _, digest in ipairs(call('ZRANGE', unheld, '-inf', time - grace, 'BYSCORE', 'LIMIT', '0', limit)) do
  call('ZREM', unheld, digest)
  if not call('ZSCORE', reservations, digest) then -- Otherwise it comes back when its reservation ends.
    sweep_blob(digest, index, time)
    swept[#swept + 1] = digest
  end
end
return swept
