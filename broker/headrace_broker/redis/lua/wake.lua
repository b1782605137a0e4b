#!lua flags=allow-oom
-- Fills the key that a blocked reader also listens to: a 'stream' for XREAD, a 'wakeup' for BZPOPMIN. 'none' clears it.
-- It expires, in case the reader has died.
local key, kind = ARGV[1], ARGV[2]

if kind == 'stream' then
  call('XADD', key, 'MAXLEN', '1', '*', '', '')
elseif kind == 'wakeup' then
  call('ZADD', key, '0', '')
else
  call('DEL', key)
end
call('PEXPIRE', key, '60000')
