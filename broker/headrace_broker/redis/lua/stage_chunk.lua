#!lua
-- Stores one chunk of an upload. Gives 'staged', or 'whole' if another upload has finished.
-- Refused at maxmemory, unless it is loaded with allow-oom.
-- uses: staged
local digest, field, chunk = ARGV[1], ARGV[2], ARGV[3]

if call('HEXISTS', prefix .. 'blobs', digest) == 1 then
  return 'whole'
end
call('ZADD', prefix .. 'reservations', 'NX', '0', digest) -- The sweep finds blobs by their reservations, and this one's may be gone.
call('HSET', prefix .. 'chunks:' .. digest, field, chunk)
return 'staged'
