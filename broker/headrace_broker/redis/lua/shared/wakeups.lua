-- A wakeup is a sorted set of one member, so ringing twice is ringing once. Whoever pops it must see to it again.
local function add_wakeup(subqueue)
  call('ZADD', prefix .. 'bell:' .. subqueue, '0', '')
end

local function retire(subqueue)
  call('SREM', prefix .. 'lanes', subqueue)
  call('DEL', prefix .. 'bell:' .. subqueue)
end
