-- A last argument that is too large for one request arrives beforehand, through `stage.lua`. KEYS[2] then names the
-- list of its pieces, and the argument itself is their number. This puts it back together.
if KEYS[2] then
  local pieces = call('LRANGE', KEYS[2], '0', '-1')
  call('UNLINK', KEYS[2])
  call('ZREM', prefix .. 'staged', KEYS[2])
  if #pieces ~= tonumber(ARGV[#ARGV]) then
    return redis.error_reply('TRYAGAIN it lost part of a large request')
  end
  ARGV[#ARGV] = table.concat(pieces)
end
