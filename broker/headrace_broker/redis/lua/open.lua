#!lua flags=allow-oom
-- Records the format on first use, upgrades an older store, and refuses a newer one.
-- Checks the user's rights first: a script that is refused a command halfway through can't roll back.
-- uses: wakeups, format
local channel = ARGV[1]

local key = prefix .. 'format'
for command in string.gmatch([[
  DEL EXISTS UNLINK GET SET PEXPIRE HDEL HEXISTS HGET HGETALL HINCRBY HKEYS HMGET HSET HSETNX SADD SISMEMBER SMEMBERS
  SMISMEMBER SREM XADD XLEN XRANGE XTRIM ZADD ZCARD ZPOPMIN ZRANGE ZREM ZREMRANGEBYRANK ZSCORE BZPOPMIN
  RENAME RPUSH LRANGE HLEN ZRANK
]], '%S+') do
  local words = ({
    GET = 1, HGETALL = 1, HKEYS = 1, SMEMBERS = 1, XLEN = 1, ZCARD = 1, XADD = 4,
    HINCRBY = 3, HSET = 3, HSETNX = 3, XRANGE = 3, XTRIM = 3, ZADD = 3, ZRANGE = 3, ZREMRANGEBYRANK = 3,
    LRANGE = 3, HLEN = 1,
  })[command] or 2
  if not redis.acl_check_cmd(command, unpack({key, key, key, key}, 1, words)) then
    return redis.error_reply('NOPERM ' .. command .. ' is refused on the keys of this app')
  end
end
if not (redis.acl_check_cmd('PUBLISH', channel, '') and redis.acl_check_cmd('TIME')) then
  return redis.error_reply('NOPERM TIME, or PUBLISH on the channels of this app, is refused')
end

require_format()
