#!lua flags=allow-oom
-- Frees a consumer's inboxes, unless the member has begun another since.
-- uses: consumers
local member, token = ARGV[1], ARGV[2]

local head = call('HGET', prefix .. 'heads', member)
if head and string.sub(head, 1, #token) == token then
  end_consumer(member)
end
call('DEL', prefix .. 'wake:' .. token)
