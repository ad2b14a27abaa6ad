-- Applies a change, unless something that it was worked out from has changed since. With `staged`,
-- it also commits the rest of a large change, which stage.lua has stored.
-- Writes: every key in keys.lua. Returns CONFLICT, APPLIED, or NEEDS_FOLLOW_UP if it has applied
-- the change and RQ's own code has to look at a job.
-- Running it twice is safe: what it read has then changed, and its claims are gone.
local CONFLICT, APPLIED, NEEDS_FOLLOW_UP = 0, 1, 2
local REMEMBER_COMMIT = 3600
local stamp, staged, urgent, pushes, read_records, read_jobs, records, finished, moves, wakes =
  unpack(args)
local reply = APPLIED

local function is_up_to_date()
  for _, seen in ipairs(read_jobs) do
    local job = job_fields(seen[1], 'status', 'fq_token')
    if job[1] ~= seen[2] or job[2] ~= seen[3] then return false end
  end
  return records_are_still(read_records) and not (staged and stage().state == 'outdated')
end

local function is_staged_whole(id, record_count, push_chunks)
  return stage().id == id
    and call('HLEN', STAGED_RECORDS) == record_count
    and call('LLEN', STAGED_PUSHES) == push_chunks
end

local function check_move(id, queue, token, status, _, _, label, _, traceback)
  local was = job_fields(id, 'status')[1]
  if PLACE[was] then check_place(queue, was) end
  if token ~= '' then check_place(queue, 'started') end
  if status then check_place(queue, status) end
  if label ~= '' then call('ZCARD', P .. 'fq:label:' .. label) end
  if traceback then call('XLEN', P .. 'results:' .. id) end
end

local function commit(id)
  call('HSET', STAGE, 'state', 'committed', 'committed_at', now, 'stamp', stamp)
  call('SET', P .. 'fq:committed:' .. id, 1, 'EX', REMEMBER_COMMIT)
  for _, key in ipairs({ STAGE, STAGED_RECORDS, STAGED_PUSHES }) do call('PERSIST', key) end
  call('UNLINK', STAGED_READS)
  stage().state, hint = 'committed', ''
end

local function finish(queue, token, ids)
  local wip, members, keys = place_of(queue, 'started'), {}, {}
  for i, id in ipairs(ids) do members[i] = id .. ':' .. token end
  for i, held in ipairs(call('ZMSCORE', wip, unpack(members))) do
    if held then keys[#keys + 1] = JOB .. ids[i] end
  end
  if #keys > 0 then
    call('DEL', unpack(keys))
    call('ZREM', wip, unpack(members))
  end
end

-- Whether RQ would now free a rate limit's slot, queue dependents, or let the failure expire.
local function matters_to_rq(id, status)
  local limit, failure_ttl = unpack(job_fields(id, 'rate_limit_key', 'failure_ttl'))
  if limit or status == 'ready_to_enqueue' then return true end
  return status == 'failed' and (failure_ttl or call('EXISTS', JOB .. id .. ':dependents') == 1)
end

local function take_off_the_list(id, queue)
  local lines = open_lines(queue)
  if lines and call('HEXISTS', lines.slot_of, id) == 1 then
    dequeue(lines, id, true)
    close_if_empty(lines)
  else
    call('LREM', place_of(queue, 'queued'), 1, id)
  end
end

local function move(id, queue, token, status, notes, delay, label, front, traceback, is_owed)
  local key = JOB .. id
  if token ~= '' and status ~= 'started' then
    call('ZREM', place_of(queue, 'started'), id .. ':' .. token)
  end
  local was, owner, old_label, due =
    unpack(job_fields(id, 'status', 'fq_token', 'fq_label', 'fq_due'))
  local held_by = was == 'started' and owner or ''
  if not was or held_by ~= token then return end
  if notes then call('HSET', key, 'fq_notes', notes) end
  if status == 'started' then
    if label == 'ended' then call('HSET', key, 'fq_keep_for', delay) end -- See claimed.lua.
    return
  end

  if was == 'queued' then
    take_off_the_list(id, queue)
  elseif PLACE[was] and was ~= 'started' then
    call('ZREM', place_of(queue, was), id)
  end
  if old_label then unlabel(id, old_label) end
  -- A job that comes back from a worker still has its rate limit's slot. Any other has to get one.
  if status == 'queued' and was ~= 'started' and is_queued_by_rq(id) then
    status = 'ready_to_enqueue'
  end
  if matters_to_rq(id, status) then
    note_for_rq(id)
    reply = NEEDS_FOLLOW_UP
  end
  if not status then return call('DEL', key, P .. 'results:' .. id) end

  due = front and tonumber(due) or now + delay
  call('HDEL', key, 'fq_token')
  call('HSET', key, 'status', status, 'fq_due', due)
  place(id, queue, status, due, token, front)
  local lines = is_owed and status == 'queued' and open_lines(queue)
  if lines then give_turn(lines, call('HGET', lines.line_of, id), true) end
  local is_kept = status == 'finished' or status == 'canceled'
  if is_kept then
    call('PEXPIRE', key, math.ceil(delay * 1000))
    call('DEL', P .. 'results:' .. id)
  else
    call('PERSIST', key)
  end
  if is_kept or status == 'failed' then call('HSET', key, 'ended_at', stamp) end
  if traceback then
    call('XADD', P .. 'results:' .. id, 'MAXLEN', 10, '*', 'type', 2, 'exc_string', traceback)
  end
  if label ~= '' then
    call('HSET', key, 'fq_label', label)
    call('ZADD', P .. 'fq:label:' .. label, 0, id)
    -- Each job that waits for an event can have a label of its own, and nothing lists those.
    if not label:find('^awaits:') then call('SADD', P .. 'fq:labels', label) end
  end
end

local function wake(label, count)
  while count > 0 do
    local id = read_or({}, 'ZRANGE', P .. 'fq:label:' .. label, 0, 0)[1]
    if not id then break end
    unlabel(id, label)
    local status, queue = unpack(job_fields(id, 'status', 'origin'))
    if status == 'scheduled' and is_usable(queue) then
      move(id, queue, '', 'queued', false, 0, '')
      count = count - 1
    end
  end
end

if staged and not is_staged_whole(unpack(staged)) then return redis.error_reply('LAPSED stage') end
if not is_up_to_date() then return CONFLICT end
for _, group in ipairs(finished) do check_place(group[1], 'started') end
for _, arguments in ipairs(moves) do check_move(unpack(arguments)) end
check_pushes(pushes)

if urgent then even_if_full() end
if staged then commit(staged[1]) end
for _, written in ipairs(records) do write_record(unpack(written)) end
for _, group in ipairs(finished) do finish(unpack(group)) end
for _, arguments in ipairs(moves) do move(unpack(arguments)) end
push_all(pushes, stamp)
for _, arguments in ipairs(wakes) do wake(unpack(arguments)) end
send_hint()
return reply
