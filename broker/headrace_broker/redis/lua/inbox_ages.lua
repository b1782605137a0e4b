#!lua flags=no-writes
-- Gives, for each inbox, the milliseconds since its oldest bundle arrived, or nil if it is empty.
local ages, millis = {}, now() * 1000
for i, inbox in ipairs(ARGV) do
  local oldest = call('XRANGE', prefix .. 'inbox:' .. inbox, '-', '+', 'COUNT', '1')[1]
  ages[i] = oldest and math.max(millis - string.match(oldest[1], '%d+'), 0) or false
end
return ages
