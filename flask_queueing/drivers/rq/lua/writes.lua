-- Writing records and jobs.
local CENTURY = 3153600000
local STOCK_LEASE = 90 -- for a job that a stock worker stores as claimed. See leases.py.
local SCHEDULER_LEAD, DUE_AT_ONCE = 3, 500
local PLACE = {
  queued = 'queue:', started = 'wip:', scheduled = 'scheduled:', deferred = 'deferred:',
  ready_to_enqueue = 'ready:', failed = 'failed:', stopped = 'failed:',
  finished = 'finished:', canceled = 'canceled:',
}
local hint -- for idle workers: the one queue that has a new job, or '' to make them poll
local checked, marked = {}, {}

-- The list or the registry that holds a queue's jobs of one status.
local function place_of(queue, status) return P .. PLACE[status] .. queue end

-- Raises if that key is of the wrong type or is forbidden. Redis does not undo a script that fails
-- halfway, so a script checks the keys that it needs before its first write.
local function check_place(queue, status)
  local key = place_of(queue, status)
  checked[key] = checked[key] or call(status == 'queued' and 'LLEN' or 'ZCARD', key)
end

local function write_record(key, value, ttl)
  if key == 'control' then hint = '' end
  if value then
    call('HSET', RECORDS, key, value)
    call('ZADD', KEYS_IN_ORDER, 0, key)
  else
    call('HDEL', RECORDS, key)
    call('ZREM', KEYS_IN_ORDER, key)
  end
  if ttl then call('ZADD', EXPIRY, now + ttl, key) else call('ZREM', EXPIRY, key) end

  -- This write replaces a staged record, and makes an uncommitted change that read it start again.
  if stage().state == 'committed' then
    call('HDEL', STAGED_RECORDS, key)
  elseif stage().state == 'open' and call('SISMEMBER', STAGED_READS, key) == 1 then
    call('HSET', STAGE, 'state', 'outdated')
  end
end

local function unlabel(id, label)
  local key = P .. 'fq:label:' .. label
  call('ZREM', key, id)
  if call('EXISTS', key) == 0 then call('SREM', P .. 'fq:labels', label) end
  if job_fields(id, 'fq_label')[1] then call('HDEL', JOB .. id, 'fq_label') end
end

-- A caller that knows the job's line saves a look at the job.
local function place(id, queue, status, due, token, front, line)
  local key = place_of(queue, status)
  if status == 'queued' then
    enqueue(id, queue, front, line, line and due)
  elseif status == 'started' then
    local names_a_lane = token:find('.', 1, true)
    call('ZADD', key, names_a_lane and '+inf' or now + STOCK_LEASE, id .. ':' .. token)
    call('HSET', JOB .. id, 'fq_token', token)
  else
    call('ZADD', key, status == 'failed' and due + CENTURY or due, id)
  end
  if status == 'queued' and (hint == nil or hint == queue) then
    hint = queue
  elseif status == 'queued' or status == 'scheduled' then
    hint = ''
  end
  if not marked[queue] then mark_busy(queue) end
  marked[queue] = true
end

local function status_of_new_job(delay, token)
  if token ~= '' then return 'started' end
  return delay > 0 and 'scheduled' or 'queued'
end

local function check_pushes(pushes)
  for _, job in ipairs(pushes) do
    local _, queue, _, _, _, delay, token = unpack(job)
    check_place(queue, status_of_new_job(delay, token))
  end
end

local function push_all(pushes, stamp)
  for _, job in ipairs(pushes) do
    local id, queue, data, title, timeout, delay, token, line = unpack(job)
    local status = status_of_new_job(delay, token)
    if add_job(id, queue, data, title, timeout, status, now + delay, stamp) then
      if line ~= PLAIN then call('HSET', JOB .. id, 'fq_line', line) end
      place(id, queue, status, now + delay, token, false, line)
    end
  end
end

-- Whether a job has options that only RQ's own code applies as it queues the job.
local function is_queued_by_rq(id)
  local limit, ttl, at_front = unpack(job_fields(id, 'rate_limit_key', 'ttl', 'enqueue_at_front'))
  return limit or ttl or at_front == '1'
end

-- Notes a job for follow_ups.py, behind those that are noted already.
local function note_for_rq(id)
  local last = tonumber(call('ZREVRANGE', FOLLOW_UPS, 0, 0, 'WITHSCORES')[2]) or 0
  call('ZADD', FOLLOW_UPS, 'NX', last + 1, id)
end

-- When a queue's next delayed job is ours to queue, or nil, and the lead that RQ's scheduler gets.
-- That scheduler queues a job in several steps, and to race it would queue the job twice.
local function next_delayed(queue)
  local due = tonumber(read_or({}, 'ZRANGE', place_of(queue, 'scheduled'), 0, 0, 'WITHSCORES')[2])
  local has_scheduler = due and due <= now and call('EXISTS', P .. 'scheduler-lock:' .. queue) == 1
  local lead = has_scheduler and SCHEDULER_LEAD or 0
  return due and due + lead, lead
end

-- Queues some of the delayed jobs that were due `lead` seconds ago, and returns how many.
local function queue_due_jobs(queue, lead)
  local scheduled = place_of(queue, 'scheduled')
  local ids = call('ZRANGEBYSCORE', scheduled, '-inf', now - lead, 'LIMIT', 0, DUE_AT_ONCE)
  even_if_full()
  for _, id in ipairs(ids) do
    if job_fields(id, 'status')[1] then
      local status = is_queued_by_rq(id) and 'ready_to_enqueue' or 'queued'
      place(id, queue, status, now)
      call('HSET', JOB .. id, 'status', status)
      if status ~= 'queued' then note_for_rq(id) end
    end
    call('ZREM', scheduled, id)
  end
  return #ids
end

local function clear_stage()
  call('UNLINK', STAGE, STAGED_READS, STAGED_RECORDS, STAGED_PUSHES)
end

local function send_hint()
  if hint then wake_workers(hint) end
end

