#!lua flags=allow-oom
-- Gives a consumer its `share` of the candidates, behind the same fence as a commit. Gives its inboxes, or 'deposed'.
-- uses: leases, consumers
local member, previous, this = ARGV[1], ARGV[2], ARGV[3]
local candidates, share = cmsgpack.unpack(ARGV[4]), tonumber(ARGV[5])

local fence = call('HGET', prefix .. 'fences', member)
if fence == this then
  return assigned_to(member)
elseif fence ~= previous then
  return 'deposed'
end
call('HSET', prefix .. 'fences', member, this)

local assignees = ask_each('HMGET', prefix .. 'holders', candidates)
local kept, count = {}, 0
for i, inbox in ipairs(candidates) do
  if assignees[i] == member and count < share then
    kept[inbox], count = true, count + 1
  end
end
for _, inbox in ipairs(assigned_to(member)) do
  if not kept[inbox] then
    free(inbox)
  end
end

for i, inbox in ipairs(candidates) do
  local assignee = assignees[i]
  if count < share and assignee ~= member and not (assignee and alive(assignee)) then
    if assignee then
      end_consumer(assignee)
    end
    call('HSET', prefix .. 'holders', inbox, member)
    count = count + 1
  end
end
return assigned_to(member)
