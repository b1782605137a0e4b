#!lua flags=allow-oom
-- Applies a batch and trims the messages that it consumed, if the consumer's last write is still `previous`.
-- Without a batch it only checks the fence. Gives 'ok', 'repeated' or 'deposed'.
-- uses: staged, inboxes, records, blob_refs, wakeups, steps
local member, previous, this, batch = ARGV[1], ARGV[2], ARGV[3], ARGV[4]

local fence = call('HGET', prefix .. 'fences', member)
if fence ~= previous then
  return batch and fence == this and 'repeated' or 'deposed'
elseif not batch then
  return 'ok'
end

-- A failover may have lost messages after they were read, while it kept our last write.
local consumed, steps = unpack(cmsgpack.unpack(batch))
for _, stream in ipairs(consumed) do
  local key, last = stream[1], stream[2]
  if #call('XRANGE', key, last, last) == 0 then
    return 'deposed'
  end
end

call('HSET', prefix .. 'fences', member, this)
for _, stream in ipairs(consumed) do
  local key, first_kept = stream[1], stream[3]
  call('XTRIM', key, 'MINID', first_kept)
end
take(steps)
return 'ok'
