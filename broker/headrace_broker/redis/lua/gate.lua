#!lua flags=allow-oom
-- Replaces the gate if it is `expected` or already `new`, and gives 1 if so. An empty one stands for none.
-- A store that lists any member isn't shut. Unless it gives 0 it always writes, so that the write can be confirmed.
-- uses: wakeups, format
local expected, new, shut = ARGV[1], ARGV[2], ARGV[3] == '1'

local found = call('GET', prefix .. 'gate') or ''
if found ~= expected and found ~= new then
  return 0
end
local was_shut = call('GET', prefix .. 'format') == SHUT
if shut and not was_shut then
  require_format()
  if call('EXISTS', prefix .. 'lease_ends') == 1 then
    return 0
  end
  call('DEL', prefix .. 'fences', prefix .. 'holders')
  -- A 0.1.0 client's writes check nothing. But it reads the adverts before its first start and before it acknowledges
  -- a request, and a string in their place makes that fail. Only a store that was upgraded has the key `leases`.
  if call('EXISTS', prefix .. 'leases') == 1 then
    call('SET', prefix .. 'adverts', 'This store is shut.')
  end
elseif was_shut and not shut then
  call('DEL', prefix .. 'adverts')
end
call('SET', prefix .. 'format', shut and SHUT or FORMAT)
if new == '' then
  call('DEL', prefix .. 'gate')
else
  call('SET', prefix .. 'gate', new)
end
return 1
