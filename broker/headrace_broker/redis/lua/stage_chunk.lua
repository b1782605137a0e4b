#!lua
-- Stores one chunk of an upload. Gives 'staged', or 'whole' if another upload has finished.
-- Without `chunk`, a plain HSET has just stored it, in the same transaction.
-- Refused at maxmemory, unless it is loaded with allow-oom.
-- uses: staged
local digest, field, chunk = ARGV[1], ARGV[2], ARGV[3]

local link = call('HGET', prefix .. 'blobs', digest)
if link then
  if string.match(link, '[^:]*') ~= string.match(field, '[^:]*') then -- A delayed request may follow its own link.
    call('HDEL', prefix .. 'chunks:' .. digest, field)
  end
  return 'whole'
end
call('ZADD', prefix .. 'reservations', 'NX', '0', digest) -- The sweep finds blobs by their reservations, and this one's may be gone.
if chunk then
  call('HSET', prefix .. 'chunks:' .. digest, field, chunk)
end
return 'staged'
