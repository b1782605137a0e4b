-- Tenants take turns within a priority. `headrace_core/turns.py` explains the ids, and has the same rules.
local MAX_TURNS = 1000

local function tenant_of(id)
  return string.sub(id, 1, string.byte(id) == 1 and 9 or 1)
end

local function weight_of(id)
  return string.byte(id) == 1 and string.byte(id, 18) or 1
end

-- Moves a cursor to the first id of its priority at or after `position`. Redis can search by name only among equal
-- scores, so this adds `position` for a moment to learn its rank.
local function seek(cursor, position)
  local key, rank = cursor.key, '0'
  if position ~= '' then
    local added = call('ZADD', key, 'NX', cursor.text, position)
    rank = call('ZRANK', key, position)
    if added == 1 then
      call('ZREM', key, position)
    end
  end
  local found = call('ZRANGE', key, rank, rank, 'WITHSCORES')
  cursor.id = found[2] == cursor.text and found[1]
end

-- Gives a cursor for each of the subqueues that have tasks of the highest priority.
local function top_priority(subqueues)
  local cursors = {}
  for _, subqueue in ipairs(subqueues) do
    local key = prefix .. 'lane:' .. subqueue
    local text = call('ZRANGE', key, '0', '0', 'WITHSCORES')[2]
    local score = text and tonumber(text)
    if score and (not cursors[1] or score < cursors[1].score) then
      cursors = {}
    end
    if score and (not cursors[1] or score == cursors[1].score) then
      cursors[#cursors + 1] = {key = key, score = score, text = text}
    end
  end
  return cursors
end

-- Offers the tasks of one priority to `take` in turns, and removes those that it accepts.
-- Gives the turn at which it refused one, or nothing if none is left.
local function go_round(cursors, position, used, take)
  for _, cursor in ipairs(cursors) do
    seek(cursor, position)
  end
  while true do
    local best
    for _, cursor in ipairs(cursors) do
      if cursor.id and (not best or precedes(cursor, best)) then
        best = cursor
      end
    end
    local tenant = best and tenant_of(best.id)
    if not best then
      if position == '' then
        return
      end
      position, used = '', 0
    elseif take(best.id) then
      call('ZREM', best.key, best.id)
      position, used = tenant, tenant == position and used + 1 or 1
      if used >= weight_of(best.id) then
        position, used = tenant .. '\255', 0
      end
    else
      return position, used
    end
    for _, cursor in ipairs(cursors) do
      if not best or cursor == best or (used == 0 and cursor.id and tenant_of(cursor.id) == tenant) then
        seek(cursor, position)
      end
    end
  end
end

-- Claimers that serve the same subqueues share one round for each priority.
local function take_in_turns(subqueues, served, take)
  local turns, round = prefix .. 'turns', redis.sha1hex(served)
  while true do
    local cursors = top_priority(subqueues)
    if #cursors == 0 then
      return
    end
    local field = round .. cursors[1].text
    local turn = call('HGET', turns, field) or '\0'
    local position, used = go_round(cursors, string.sub(turn, 2), string.byte(turn), take)
    if position then
      if call('HLEN', turns) >= MAX_TURNS then -- A turn is left behind when others empty its priority.
        call('DEL', turns)
      end
      return call('HSET', turns, field, string.char(used) .. position)
    end
    call('HDEL', turns, field)
  end
end
