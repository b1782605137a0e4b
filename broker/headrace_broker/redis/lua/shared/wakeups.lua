-- Idle claimers block on a subqueue's wake-up: a sorted set of one member, so adding it twice wakes only one of them.
-- Popping consumes the wake-up. It must be added again while tasks remain, or the other claimers sleep on.
-- Claimers that let a streak's tasks gather block on a second such set, which `in_streak` leaves alone.
local function add_wakeup(subqueue, in_streak)
  call('ZADD', prefix .. 'wakeup:' .. subqueue, '0', '')
  if not in_streak then
    call('ZADD', prefix .. 'hurry:' .. subqueue, '0', '')
  end
end

-- Call this when a subqueue has become empty. Pass `plain` if it is known to have had no tenant's task.
local function unlist(subqueue, plain)
  call('SREM', prefix .. 'subqueues', subqueue)
  call('DEL', prefix .. 'wakeup:' .. subqueue, prefix .. 'hurry:' .. subqueue)
  local tenants = prefix .. 'with_tenants'
  if not plain and call('SREM', tenants, subqueue) == 1 and call('EXISTS', tenants) == 0 then
    call('DEL', prefix .. 'turns')
  end
end
