-- Which queues are worth a look.
--
-- Each queue in RQ's list is either busy or resting, and only the busy ones are polled one by one.
-- Plain RQ and release 0.1.0 know nothing of that, so their jobs are found in two other ways.
-- A new queue makes RQ's list longer, and each poll tests one window of the resting queues.
local WINDOW = 250
local KEEP_LISTED = 20 -- So many queues may rest before RQ's tools stop showing the empty ones.

local function name_of(queue_key) return queue_key:sub(#QUEUE + 1) end

-- A stock worker holds a job in this list between taking it and starting it.
local function intermediate_list(queue) return QUEUE .. queue .. ':intermediate' end

local function has_work(queues)
  local keys = {}
  for _, queue in ipairs(queues) do
    keys[#keys + 1] = QUEUE .. queue
    keys[#keys + 1] = P .. 'scheduled:' .. queue
    keys[#keys + 1] = P .. 'wip:' .. queue
    keys[#keys + 1] = intermediate_list(queue)
  end
  return read_or(1, 'EXISTS', unpack(keys)) > 0
end

-- Whether a job of this queue could be claimed, and could at least be stored as failed.
local function is_usable(queue)
  return read_or(false, 'LLEN', QUEUE .. queue)
    and read_or(false, 'ZCARD', P .. 'wip:' .. queue)
    and read_or(false, 'ZCARD', P .. 'failed:' .. queue)
end

-- Our own workers are in RQ's registry too, but each of them also has a record.
local function has_stock_worker(queue)
  for _, key in ipairs(read_or({}, 'SMEMBERS', P .. 'workers:' .. queue)) do
    if call('EXISTS', key) == 1 and not record(key:sub(#P + 1)) then return true end
  end
  return false
end

-- Takes a resting queue off RQ's list if nothing is left of it. A stock worker may be about to
-- store a job that it has popped, and a rate limit may be holding jobs for any queue.
local function forget_if_empty(queue)
  if call('ZCARD', RESTING) <= KEEP_LISTED then return end
  local others = { P .. 'rl-keys' }
  for _, registry in ipairs({ 'failed:', 'finished:', 'canceled:', 'deferred:', 'ready:' }) do
    others[#others + 1] = P .. registry .. queue
  end
  if read_or(1, 'EXISTS', unpack(others)) > 0 then return end
  if has_work({ queue }) or has_stock_worker(queue) or not may_write() then return end
  call('ZREM', RESTING, QUEUE .. queue)
  call('SREM', LISTED, QUEUE .. queue)
end

local function rest_if_idle(queue)
  if has_work({ queue }) or not may_write() then return end
  call('SREM', BUSY, QUEUE .. queue)
  call('ZADD', RESTING, 0, QUEUE .. queue)
  forget_if_empty(queue)
end

-- The windows of resting queues to look at. A caller counts its turns, and on turn 0 gets them all.
local function resting_windows(turn)
  local count, windows = math.ceil(call('ZCARD', RESTING) / WINDOW), {}
  local first, last = 0, count - 1
  if turn > 0 and count > 0 then first, last = turn % count, turn % count end
  for number = first, last do
    local window = call('ZRANGE', RESTING, number * WINDOW, (number + 1) * WINDOW - 1)
    for i, key in ipairs(window) do window[i] = name_of(key) end
    windows[#windows + 1] = window
  end
  return windows
end

-- Drops the queues that RQ's tools have deleted, and returns those that others have added.
local function compare_with_rqs_list()
  if may_write() then
    for _, key in ipairs(call('SDIFF', BUSY, LISTED)) do call('SREM', BUSY, key) end
    for _, key in ipairs(call('ZDIFF', 2, RESTING, LISTED)) do call('ZREM', RESTING, key) end
  end
  local added = call('ZDIFF', 3, LISTED, BUSY, RESTING)
  for i, key in ipairs(added) do added[i] = name_of(key) end
  return added
end

-- The names of the queues that may have queued, delayed or running jobs.
local function busy_queues(turn, compare_lists)
  local found = {}
  if compare_lists or call('SCARD', LISTED) ~= call('SCARD', BUSY) + call('ZCARD', RESTING) then
    found = compare_with_rqs_list()
  end
  for _, window in ipairs(resting_windows(turn)) do
    if has_work(window) then
      for _, queue in ipairs(window) do
        if has_work({ queue }) then found[#found + 1] = queue end
      end
    end
  end
  local queues = call('SMEMBERS', BUSY)
  for i, key in ipairs(queues) do queues[i] = name_of(key) end
  local writable = #found > 0 and may_write()
  for _, queue in ipairs(found) do
    if writable then mark_busy(queue) end
    queues[#queues + 1] = queue
  end
  return queues
end
