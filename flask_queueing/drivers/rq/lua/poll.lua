-- Queues the delayed jobs that are due, and says how long until each queue's next job.
-- Writes: scheduled:<q>, queue:<q>, ready:<q>, job:<id>, fq:follow-ups, the keys of lines, and
-- the lists of queues.
-- Returns control, suspended, whether a change is left on the stage, whether follow-ups are left,
-- and then queue, wait, ...
local control, turn = unpack(args)
local budget = 5000 -- How many delayed jobs one poll may queue. The next poll queues the rest.

-- When the oldest queued job was due. Taking a job out of a line can move that one from the front.
local function oldest_due(queue, head)
  local due = math.min(tonumber(read_or(now, 'HGET', JOB .. head, 'fq_due')) or now, now)
  local in_lines = has_lines(queue) and may_write() and drop_the_taken(open_lines(queue))
  return math.min(due, in_lines or due)
end

-- Seconds until the queue's next job is due, or nil if it has none that a worker could take.
local function wait_of(queue)
  local list, due, lead = place_of(queue, 'queued'), next_delayed(queue)
  if not (due or read_or(0, 'LLEN', list) > 0) or not is_usable(queue) then return nil end
  if due and due <= now and budget > 0 then
    budget = budget - queue_due_jobs(queue, lead)
    due = next_delayed(queue)
  end
  local head = call('LINDEX', list, 0)
  if head then return oldest_due(queue, head) - now end
  return due and due - now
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
