-- Queues the delayed jobs that are due, and says how long until each queue's next job.
-- Writes: scheduled:<q>, queue:<q>, ready:<q>, job:<id>, fq:follow-ups, and the lists of queues.
-- Returns control, suspended, whether a change is left on the stage, whether follow-ups are left,
-- and then queue, wait, ...
local control, turn = unpack(args)
local SCHEDULER_LEAD = 3
local budget = 5000 -- How many delayed jobs one poll may queue. The next poll queues the rest.

local function queue_due_jobs(queue, due_by)
  local scheduled = place_of(queue, 'scheduled')
  local ids = call('ZRANGEBYSCORE', scheduled, '-inf', due_by, 'LIMIT', 0, 500)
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
  budget = budget - #ids
end

local function next_due(queue)
  return tonumber(read_or({}, 'ZRANGE', place_of(queue, 'scheduled'), 0, 0, 'WITHSCORES')[2])
end

-- Seconds until the queue's next job is due, or nil if it has none that a worker could take.
local function wait_of(queue)
  local list, due, lead = place_of(queue, 'queued'), next_due(queue), 0
  if not (due or read_or(0, 'LLEN', list) > 0) or not is_usable(queue) then return nil end
  if due and due <= now then
    -- RQ's scheduler queues a job in several steps. To race it would queue the job twice.
    if call('EXISTS', P .. 'scheduler-lock:' .. queue) == 1 then lead = SCHEDULER_LEAD end
    if due + lead <= now and budget > 0 then
      queue_due_jobs(queue, now - lead)
      due = next_due(queue)
    end
  end
  local head = call('LINDEX', list, 0)
  if head then
    return math.min(tonumber(read_or(now, 'HGET', JOB .. head, 'fq_due')) or now, now) - now
  end
  return due and due + lead - now
end

local reply = { record(control), call('EXISTS', P .. 'suspended'), stage().state == 'committed', 0 }
for _, queue in ipairs(busy_queues(turn)) do
  local wait = wait_of(queue)
  if wait then
    reply[#reply + 1] = queue
    reply[#reply + 1] = tostring(wait)
  else
    rest_if_idle(queue)
  end
end
reply[4] = call('EXISTS', FOLLOW_UPS)
return reply
