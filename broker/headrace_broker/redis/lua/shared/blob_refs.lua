local function add_refs(digests_by_owner)
  for owner, digests in pairs(digests_by_owner) do
    for _, digest in ipairs(digests) do
      if call('SADD', prefix .. 'holds:' .. owner, digest) == 1 then
        call('HINCRBY', prefix .. 'refs', digest, '1')
        call('ZREM', prefix .. 'unheld', digest)
        if call('SREM', prefix .. 'new', digest) == 1 then -- Only its writer reserved it, and needs that no longer.
          call('ZREM', prefix .. 'reservations', digest)
        end
      end
    end
  end
end

local function release_key(key, time)
  local digests = call('SMEMBERS', key)
  for _, digest in ipairs(digests) do
    if call('HINCRBY', prefix .. 'refs', digest, '-1') <= 0 then
      call('HDEL', prefix .. 'refs', digest)
      call('ZADD', prefix .. 'unheld', time, digest)
    end
  end
  if #digests > 0 then
    call('UNLINK', key)
  end
end

-- Most owners hold nothing, so they are ruled out a page at a time.
local function release(owners)
  local time, before = now(), prefix .. 'holds:'
  for first = 1, #owners, 100 do
    local keys = {}
    for i = first, math.min(first + 99, #owners) do
      keys[#keys + 1] = before .. owners[i]
    end
    if call('EXISTS', unpack(keys)) > 0 then
      for _, key in ipairs(keys) do
        release_key(key, time)
      end
    end
  end
end
