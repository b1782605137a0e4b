#!lua flags=allow-oom
-- Frees a consumer's inboxes, unless the member has begun another since.
-- uses: consumers
local member, token = ARGV[1], ARGV[2]

local fence = call('HGET', prefix .. 'fences', member)
if fence and string.sub(fence, 1, #token) == token then
  end_consumer(member)
end
call('DEL', prefix .. 'wake:' .. token)
