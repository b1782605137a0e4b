-- Lua's `<` on strings follows the server's locale, and subqueues are in byte order.
local function precedes(a, b)
  if a.score ~= b.score then
    return a.score < b.score
  end
  local x, y, byte = a.id, b.id, string.byte
  for i = 1, math.min(#x, #y) do
    local p, q = byte(x, i), byte(y, i)
    if p ~= q then
      return p < q
    end
  end
  return #x < #y
end

-- Moves a cursor to its subqueue's first task that isn't taken. Pages double, so little is read in vain.
local function advance(cursor, wanted)
  if cursor.at > #cursor.page then
    local size = math.min(math.max(cursor.taken, 1), wanted)
    cursor.page, cursor.at = call('ZRANGE', cursor.key, cursor.taken, cursor.taken + size - 1, 'WITHSCORES'), 1
  end
  cursor.id, cursor.score = cursor.page[cursor.at], tonumber(cursor.page[cursor.at + 1] or 0)
  cursor.at = cursor.at + 2
  return cursor.id
end

-- `queue` is kept sorted, with the best last.
local function insert(queue, cursor)
  local low, high = 1, #queue + 1
  while low < high do
    local middle = math.floor((low + high) / 2)
    if precedes(cursor, queue[middle]) then
      low = middle + 1
    else
      high = middle
    end
  end
  table.insert(queue, low, cursor)
end

-- Gives the best `limit` ids across the subqueues, in order. With several subqueues, also gives the key of each id's.
local function best_ids(subqueues, limit)
  if #subqueues == 1 then
    return call('ZRANGE', prefix .. 'lane:' .. subqueues[1], 0, limit - 1)
  end

  local ids, sources, queue = {}, {}, {}
  for _, subqueue in ipairs(subqueues) do
    local cursor = {key = prefix .. 'lane:' .. subqueue, taken = 0, page = {}, at = 1}
    if advance(cursor, limit) then
      insert(queue, cursor)
    end
  end
  while #ids < limit and #queue > 0 do
    local best, n = table.remove(queue), #ids + 1
    ids[n], sources[n], best.taken = best.id, best.key, best.taken + 1
    if n < limit and advance(best, limit - n) then
      insert(queue, best)
    end
  end
  return ids, sources
end

-- Removes the first `count` of the ids that `best_ids` gave.
local function remove_first(subqueues, sources, count)
  if not sources then
    return call('ZREMRANGEBYRANK', prefix .. 'lane:' .. subqueues[1], 0, count - 1)
  end
  local counts = {}
  for i = 1, count do
    counts[sources[i]] = (counts[sources[i]] or 0) + 1
  end
  for key, taken in pairs(counts) do
    call('ZREMRANGEBYRANK', key, 0, taken - 1)
  end
end
