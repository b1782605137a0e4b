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

-- Removes the best `limit` ids across the subqueues, and gives them in order.
local function pop_best(subqueues, limit)
  if #subqueues == 1 then
    local key = prefix .. 'lane:' .. subqueues[1]
    local ids = call('ZRANGE', key, 0, limit - 1)
    call('ZREMRANGEBYRANK', key, 0, limit - 1)
    return ids
  end

  local ids, cursors, queue = {}, {}, {}
  for i, subqueue in ipairs(subqueues) do
    cursors[i] = {key = prefix .. 'lane:' .. subqueue, taken = 0, page = {}, at = 1}
    if advance(cursors[i], limit) then
      insert(queue, cursors[i])
    end
  end
  while #ids < limit and #queue > 0 do
    local best = table.remove(queue)
    ids[#ids + 1], best.taken = best.id, best.taken + 1
    if #ids < limit and advance(best, limit - #ids) then
      insert(queue, best)
    end
  end
  for _, cursor in ipairs(cursors) do
    if cursor.taken > 0 then
      call('ZREMRANGEBYRANK', cursor.key, 0, cursor.taken - 1)
    end
  end
  return ids
end
