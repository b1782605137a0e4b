#!lua flags=allow-oom
-- Appends a piece of a large request to the list `key`, or with no piece deletes the list. See `shared/staged.lua`.
-- The list has no expiry, which would let Redis evict it. If its sender dies, `sweep_blobs.lua` deletes it.
local key, piece = ARGV[1], ARGV[2]

if piece then
  call('RPUSH', key, piece)
  call('ZADD', prefix .. 'staged', now(), key)
else
  call('UNLINK', key)
  call('ZREM', prefix .. 'staged', key)
end
