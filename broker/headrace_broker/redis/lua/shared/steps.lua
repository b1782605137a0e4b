-- `tasks` has ids and their data, alternating. `ranks` has a score for each task, or one for all.
local function enqueue(subqueue, tasks, ranks, with_tenants)
  call('HSET', prefix .. 'tasks', unpack(tasks))
  local rank = ranks[1]
  for i = 2, #tasks, 2 do -- The same table now becomes the words for ZADD.
    tasks[i - 1], tasks[i] = ranks[i / 2] or rank, tasks[i - 1]
  end
  add_scores(prefix .. 'lane:' .. subqueue, tasks)
  call('SADD', prefix .. 'subqueues', subqueue)
  add_wakeup(subqueue)
  if with_tenants then -- Only such a subqueue needs the slower claim in `turns.lua`.
    call('SADD', prefix .. 'with_tenants', subqueue)
  end
end

-- A task whose id is in use stays as it is, whether it waits or is claimed. `tasks` has no id twice.
local function enqueue_unknown(subqueue, tasks, ranks, with_tenants)
  local unknown, their_ranks = {}, {}
  for i = 2, #tasks, 2 do
    if call('HEXISTS', prefix .. 'tasks', tasks[i - 1]) == 0 then
      local n = #unknown + 2
      unknown[n - 1], unknown[n], their_ranks[n / 2] = tasks[i - 1], tasks[i], ranks[i / 2] or ranks[1]
    end
  end
  if #unknown > 0 then
    enqueue(subqueue, unknown, their_ranks, with_tenants)
  end
end

local function recall(recalls)
  for _, wanted in ipairs(recalls) do
    local subqueue, id, inbox, receipt, abort = unpack(wanted)
    local key = prefix .. 'lane:' .. subqueue
    if call('ZREM', key, id) == 1 then
      call('HDEL', prefix .. 'tasks', id)
      post(inbox, receipt)
      if call('EXISTS', key) == 0 then
        unlist(subqueue)
      end
    elseif call('HEXISTS', prefix .. 'tasks', id) == 1 then
      call('SADD', prefix .. 'recalled', id)
      if abort then
        call('SADD', prefix .. 'aborts', id)
      end
    end
  end
  send_posted()
end

local function hurry(subqueue)
  if call('SISMEMBER', prefix .. 'subqueues', subqueue) == 1 then
    add_wakeup(subqueue)
  end
end

local function publish(channel, notice)
  call(PUBLISH, channel, notice)
end

-- Each step is a Redis command, or one of these functions, and its arguments. `steps.py` writes them.
local function take(steps)
  local functions = {
    publish = publish, create = create, enqueue = enqueue, enqueue_unknown = enqueue_unknown, recall = recall,
    release = release, add_refs = add_refs, hurry = hurry,
  }
  for i = 1, #steps do
    local step = steps[i]
    local compound = functions[step[1]]
    if compound then
      compound(unpack(step, 2))
    else
      call(unpack(step))
    end
  end
end
