local prefix, call = KEYS[1], redis.call

-- `unpack` fails at 8,000 values. Even, so that pairs stay together.
local MAX_WORDS = 4000

-- Seconds since the epoch. Pass it to Redis as a number: concatenation keeps only 14 digits.
local function now()
  local time = call('TIME')
  return time[1] + time[2] / 1e6
end

-- Runs a command that takes a key and any number of words.
local function call_each(command, key, words)
  for first = 1, #words, MAX_WORDS do
    call(command, key, unpack(words, first, math.min(first + MAX_WORDS - 1, #words)))
  end
end

-- The same, for a command that gives one answer a word.
local function ask_each(command, key, words)
  if #words > 0 and #words <= MAX_WORDS then
    return call(command, key, unpack(words))
  end
  local answers = {}
  for first = 1, #words, MAX_WORDS do
    for i, answer in ipairs(call(command, key, unpack(words, first, math.min(first + MAX_WORDS - 1, #words)))) do
      answers[first + i - 1] = answer
    end
  end
  return answers
end

-- ZADD, for any number of scores and members. Redis 7.0 puts a set's first 128 members in a list, and parses all of it
-- for each. A long member makes it change to a skip list at once, as so many would make it do anyway. Pass `growing`
-- if many more are likely to follow.
local function add_scores(key, words, growing)
  if growing or #words > 256 then
    local long = string.rep('\255', 65)
    call('ZADD', key, '0', long)
    call_each('ZADD', key, words)
    call('ZREM', key, long)
  elseif #words > 0 then
    call('ZADD', key, unpack(words))
  end
end
