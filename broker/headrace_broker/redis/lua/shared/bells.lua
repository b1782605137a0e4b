-- A bell is a sorted set of one member, so ringing twice is ringing once. Whoever pops it must see to it again.
local function ring(lane)
  call('ZADD', prefix .. 'bell:' .. lane, '0', '')
end

local function retire(lane)
  call('SREM', prefix .. 'lanes', lane)
  call('DEL', prefix .. 'bell:' .. lane)
end
