-- Idle claimers block on a subqueue's wake-up: a sorted set of one member, so adding it twice wakes only one of them.
-- Popping consumes the wake-up. It must be added again while tasks remain, or the other claimers sleep on.
local function add_wakeup(subqueue)
  call('ZADD', prefix .. 'wakeup:' .. subqueue, '0', '')
end

-- Call this when a subqueue has become empty. Pass `plain` if it is known to have had no tenant's task.
local function unlist(subqueue, plain)
  call('SREM', prefix .. 'subqueues', subqueue)
  call('DEL', prefix .. 'wakeup:' .. subqueue)
  local tenants = prefix .. 'with_tenants'
  if not plain and call('SREM', tenants, subqueue) == 1 and call('EXISTS', tenants) == 0 then
    call('DEL', prefix .. 'turns')
  end
end
