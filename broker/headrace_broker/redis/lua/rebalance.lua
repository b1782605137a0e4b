#!lua flags=allow-oom
-- Brings a consumer to `share` of the candidates, behind the same fence as a commit. Gives its inboxes, or 'deposed'.
-- uses: leases, consumers
local member, previous, this = ARGV[1], ARGV[2], ARGV[3]
local candidates, share = cmsgpack.unpack(ARGV[4]), tonumber(ARGV[5])

local head = call('HGET', prefix .. 'heads', member)
if head == this then
  return assigned_to(member)
elseif head ~= previous then
  return 'deposed'
end
call('HSET', prefix .. 'heads', member, this)

local holders = ask_each('HMGET', prefix .. 'holders', candidates)
local kept, count = {}, 0
for i, inbox in ipairs(candidates) do
  if holders[i] == member and count < share then
    kept[inbox], count = true, count + 1
  end
end
for _, inbox in ipairs(assigned_to(member)) do
  if not kept[inbox] then
    free(inbox)
  end
end

for i, inbox in ipairs(candidates) do
  local holder = holders[i]
  if count < share and holder ~= member and not (holder and alive(holder)) then
    if holder then
      end_consumer(holder)
    end
    call('HSET', prefix .. 'holders', inbox, member)
    count = count + 1
  end
end
return assigned_to(member)
