-- The lines within a queue (see drivers/lines.py).
--
-- Every queued job is in RQ's list, where RQ's tools count it and a stock worker finds it. Once a
-- job has a priority or a fair key, its queue also gets lines, which decide what our workers claim.
--
-- Removing an id from the middle of a list means a search, but overwriting one does not. So each
-- job in a line has a slot, which is its position plus `base`. When a job is taken, the first job
-- of the list moves into its slot. Plain jobs join their line only as they are needed: those before
-- the slot `frontier` have joined, and the others are still in order.
--
-- Others change the list without knowing of lines. So the list alone says what is queued, a slot is
-- checked before it is used, and each claim corrects some slots.
local RANKED, PLAIN, LEVEL_DIGITS = P .. 'fq:ranked', '1000', 4
local LEVEL_WIDTH = 1e12 -- Each level has a range of scores in fq:turns, and begins in the middle.
local NEAR = 20 -- Others' removals have seldom shifted a job by more places than this.
local CHUNK = 1000
local FORMAT_1 = '["flask_queueing.stock.perform",null,[{"format":1,'
local opened = {}

-- Release 0.1.0 stores a job without its `fq_line`, so then the payload has to tell.
local function line_in_payload(data)
  if not data or data:sub(1, #FORMAT_1) == FORMAT_1 then return PLAIN end
  local is_ours, line = pcall(function()
    local rq_call = cjson.decode(data)
    assert(rq_call[1] == 'flask_queueing.stock.perform' and rq_call[3][1].format == 2)
    local extras = rq_call[3][1].args
    return string.format('%04d', 1000 - (extras.priority or 0)) .. (extras.fair_key or '')
  end)
  return is_ours and line or PLAIN
end

local function line_of_job(id)
  return job_fields(id, 'fq_line')[1] or line_in_payload(job_fields(id, 'data')[1])
end

local function set_counter(lines, name, value)
  lines[name] = value
  call('HSET', lines.counters, name, value)
end

-- A score that is behind all earlier ones or, with `front`, ahead of them.
local function ticket(lines, front)
  return call('HINCRBY', lines.counters, 'tickets', 1) * (front and -1 or 1)
end

local function give_turn(lines, line, front)
  local middle = (tonumber(line:sub(1, LEVEL_DIGITS)) + 0.5) * LEVEL_WIDTH
  call('ZADD', lines.turns, middle + ticket(lines, front), line)
end

local function count_for_key(lines, line, change)
  local key = line:sub(LEVEL_DIGITS + 1)
  if key ~= '' and tonumber(call('ZINCRBY', lines.key_sizes, change, key)) <= 0 then
    call('ZREM', lines.key_sizes, key)
  end
end

local function leave_line(lines, id)
  local line = call('HGET', lines.line_of, id)
  if not line then return end
  call('HDEL', lines.line_of, id)
  call('HDEL', lines.slot_of, id)
  call('ZREM', lines.due_of, id)
  call('ZREM', lines.line .. line, id)
  if call('EXISTS', lines.line .. line) == 0 then call('ZREM', lines.turns, line) end
  count_for_key(lines, line, -1)
end

local function join_line(lines, id, position, front, line, due)
  leave_line(lines, id) -- Someone else may have taken it off the list.
  line, due = line or line_of_job(id), due or tonumber(job_fields(id, 'fq_due')[1]) or now
  call('HSET', lines.line_of, id, line)
  call('HSET', lines.slot_of, id, lines.base + position)
  call('ZADD', lines.due_of, due, id)
  if call('EXISTS', lines.line .. line) == 0 then give_turn(lines, line) end
  call('ZADD', lines.line .. line, ticket(lines, front), id)
  count_for_key(lines, line, 1)
end

-- Others may have taken jobs from the front of the list, or put jobs there.
local function find_base(lines)
  local slot = tonumber(call('HGET', lines.slot_of, call('LINDEX', lines.list, 0) or ''))
  if slot == lines.base then return end
  if slot then return set_counter(lines, 'base', slot) end
  if lines.frontier <= lines.base then return end
  local ids = call('LRANGE', lines.list, 0, CHUNK - 1)
  for i, known in ipairs(#ids > 0 and call('HMGET', lines.slot_of, unpack(ids)) or {}) do
    if known then
      set_counter(lines, 'base', known - (i - 1))
      for ahead = i - 1, 1, -1 do join_line(lines, ids[ahead], ahead - 1, true) end
      return
    end
  end
  set_counter(lines, 'frontier', lines.base)
end

local function has_lines(queue) return call('SISMEMBER', RANKED, queue) == 1 end

-- A queue's lines, or false if it has none and `create` is not set. This may write.
local function open_lines(queue, create)
  if opened[queue] or (opened[queue] == false and not create) then return opened[queue] end
  opened[queue] = false
  if create then call('SADD', RANKED, queue) elseif not has_lines(queue) then return false end
  local function key(name) return P .. 'fq:' .. name .. ':' .. queue end
  local lines = {
    queue = queue, list = QUEUE .. queue, counters = key('lines'), turns = key('turns'),
    line = key('line') .. '\n', line_of = key('line-of'), slot_of = key('slot-of'),
    due_of = key('due-of'), key_sizes = key('key-sizes'), searches = 0,
  }
  local base, frontier, checked = unpack(call('HMGET', lines.counters, 'base', 'frontier', 'checked'))
  lines.base, lines.frontier = tonumber(base) or 0, tonumber(frontier) or 0
  lines.checked = tonumber(checked) or 0
  find_base(lines)
  opened[queue] = lines
  return lines
end

local function close_if_empty(lines)
  if call('EXISTS', lines.line_of) == 1 then return end
  call('DEL', lines.counters)
  call('SREM', RANKED, lines.queue)
  opened[lines.queue] = false
end

-- Puts a job on RQ's list and, if it needs one, into its line.
local function enqueue(id, queue, front, line, due)
  line = line or line_of_job(id)
  local lines = (front or line ~= PLAIN) and open_lines(queue, line ~= PLAIN)
  local length = call(front and 'LPUSH' or 'RPUSH', QUEUE .. queue, id)
  if not lines then return end
  if front then
    set_counter(lines, 'base', lines.base - 1)
  elseif math.max(lines.frontier - lines.base, 0) == length - 1 then
    set_counter(lines, 'frontier', lines.base + length)
  end
  join_line(lines, id, front and 0 or length - 1, front, line, due)
end

-- 1 to search from the front of the list, and -1 from its end, whichever is nearer.
local function direction_to(lines, position)
  return 2 * position < call('LLEN', lines.list) and 1 or -1
end

-- Where a job of these lines is in RQ's list, or false. A search of the whole list is counted.
local function position_of(lines, id, may_search)
  local guess = math.max(call('HGET', lines.slot_of, id) - lines.base, 0)
  if call('LINDEX', lines.list, guess) == id then return guess end
  if not may_search then return false end
  local first = math.max(guess - NEAR, 0)
  for i, other in ipairs(call('LRANGE', lines.list, first, guess + NEAR)) do
    if other == id then return first + i - 1 end
  end
  lines.searches = lines.searches + 1
  return call('LPOS', lines.list, id, 'RANK', direction_to(lines, guess))
end

local function has_only_plain_jobs(lines)
  local turns = call('ZRANGE', lines.turns, 0, 1)
  return #turns == 1 and turns[1] == PLAIN
end

local function remove_from_list(lines, id, position)
  if position > 0 then
    local first = call('LINDEX', lines.list, 0)
    if call('HEXISTS', lines.slot_of, first) == 0 then
      -- The last few jobs are worth a search each, because the queue then needs lines no longer.
      if has_only_plain_jobs(lines) and call('HLEN', lines.slot_of) <= NEAR then
        return call('LREM', lines.list, direction_to(lines, position), id)
      end
      join_line(lines, first, 0)
    end
    call('LSET', lines.list, position, first)
    call('HSET', lines.slot_of, first, lines.base + position)
  end
  call('LPOP', lines.list)
  set_counter(lines, 'base', lines.base + 1)
end

-- Takes a job out of its line and off RQ's list. False if it was no longer on the list.
local function dequeue(lines, id, may_search)
  local position = position_of(lines, id, may_search)
  if position then remove_from_list(lines, id, position) end
  leave_line(lines, id)
  return position and true
end

-- Corrects the slots in a stretch of the list. Jobs that are in no line join theirs, if they come
-- before the position `join_before`. Returns the position after the stretch.
local function look_over(lines, first, count, join_before)
  local ids = call('LRANGE', lines.list, first, first + count - 1)
  for i, slot in ipairs(#ids > 0 and call('HMGET', lines.slot_of, unpack(ids)) or {}) do
    local position = first + i - 1
    if not slot then
      if position < join_before then join_line(lines, ids[i], position) end
    elseif tonumber(slot) ~= lines.base + position then
      call('HSET', lines.slot_of, ids[i], lines.base + position)
    end
  end
  return first + #ids
end

-- Moves the frontier on, until the plain line has `wanted` jobs. False if it needs another call.
local function fill_plain_line(lines, wanted)
  local length = call('LLEN', lines.list)
  local start = math.min(math.max(lines.frontier - lines.base, 0), length)
  local position = math.max(start - NEAR, 0)
  while position < length and call('ZCARD', lines.line .. PLAIN) < wanted do
    if position > start + 2 * CHUNK then return false end
    position = look_over(lines, position, 5 * NEAR, math.huge)
    set_counter(lines, 'frontier', lines.base + position)
  end
  return true
end

-- Drops the oldest jobs from their lines for as long as others have taken them. Returns when the
-- oldest that is still queued was due, and whether it has stopped short of that one.
local function drop_the_taken(lines)
  local is_empty = call('LLEN', lines.list) == 0
  for _ = 1, CHUNK do
    local id, due = unpack(call('ZRANGE', lines.due_of, 0, 0, 'WITHSCORES'))
    if not id then return close_if_empty(lines) end
    if not is_empty and job_fields(id, 'status')[1] == 'queued' then return tonumber(due) end
    leave_line(lines, id)
  end
  return nil, true
end

