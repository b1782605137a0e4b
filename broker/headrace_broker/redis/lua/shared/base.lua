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
