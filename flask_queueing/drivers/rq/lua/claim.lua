-- Moves jobs from a queue to its started registry in one step, so that no crash can lose one.
-- Writes: queue:<q>, wip:<q>, job:<id>, scheduled:<q>, and the keys of labels and of lines.
-- Returns id, data, notes, due, ..., or nil if it has only put lines in order and has to run again.
-- If `hurried`, it makes do with the order that it has.
-- If the reply is lost, the worker finds the jobs by their token and hands them back.
local queue, limit, room, token, hurried = unpack(args)
local MOST_SEARCHES = 3
local list, reply, count = place_of(queue, 'queued'), {}, 0
if call('EXISTS', P .. 'suspended') == 1 or not is_usable(queue) then return {} end

local function read_job(id)
  local job = job_fields(id, 'status', 'data', 'fq_notes', 'fq_due', 'fq_label', 'fq_line')
  job.id = id
  return job
end

local function start(jobs)
  if #jobs == 0 then return end
  local members = {}
  for i, job in ipairs(jobs) do
    local _, data, notes, due, label = unpack(job)
    call('HSET', JOB .. job.id, 'status', 'started', 'fq_token', token)
    if label then unlabel(job.id, label) end
    members[2 * i - 1], members[2 * i] = '+inf', job.id .. ':' .. token
    local at = 4 * (count + i)
    reply[at - 3], reply[at - 2], reply[at - 1], reply[at] = job.id, data, notes, due
  end
  call('ZADD', place_of(queue, 'started'), unpack(members))
  count = count + #jobs
end

-- Takes nothing and returns false if it meets a job that someone else has queued outside its line.
local function take_from_the_front()
  -- All the reading comes first, so that an error in it leaves the queue as it was.
  local taken, seen, looked_at = {}, {}, 0
  for _, id in ipairs(call('LRANGE', list, 0, limit - count - 1)) do
    if room <= 0 then break end
    looked_at = looked_at + 1
    local job = read_job(id)
    if job[1] and job[1] ~= 'started' and not seen[id] then
      if not hurried and (job[6] or line_in_payload(job[2])) ~= PLAIN then
        even_if_full()
        local lines = open_lines(queue, true)
        set_counter(lines, 'frontier', lines.base + look_over(lines, 0, CHUNK, math.huge))
        return false
      end
      taken[#taken + 1], seen[id] = job, true
      room = room - #(job[2] or '')
    end
  end
  even_if_full()
  start(taken)
  call('LTRIM', list, looked_at, -1)
  return true
end

-- False if more jobs have yet to join their lines.
local function bring_up_to_date(lines)
  local due, lead = next_delayed(queue)
  local has_more_due = due and due <= now and queue_due_jobs(queue, lead) == DUE_AT_ONCE
  -- With only plain jobs left, the lines are allowed to run empty.
  if has_only_plain_jobs(lines) then return not has_more_due end
  return fill_plain_line(lines, limit) and not has_more_due
end

local function take_in_turn(lines)
  local gone = 0
  while count < limit and room > 0 and gone < CHUNK and lines.searches < MOST_SEARCHES do
    local line = call('ZRANGE', lines.turns, 0, 0)[1]
    if not line then return end
    local job = read_job(call('ZRANGE', lines.line .. line, 0, 0)[1])
    -- A job that is not queued has usually left the list too, and is not worth a search.
    local is_queued = job[1] == 'queued'
    if dequeue(lines, job.id, is_queued) and job[1] and job[1] ~= 'started' then
      start({ job })
      room = room - #(job[2] or '')
      if call('EXISTS', lines.line .. line) == 1 then give_turn(lines, line) end
    else
      gone = gone + 1
    end
  end
end

-- Goes round the list, a stretch with each claim, and faster after a slot has been far off.
local function correct_some_slots(lines)
  local position = math.max(lines.checked - lines.base, 0)
  for _ = 0, 5 * lines.searches do
    if position >= call('LLEN', lines.list) then position = 0 end
    local stretch = lines.searches > 0 and CHUNK or 2 * NEAR
    position = look_over(lines, position, stretch, lines.frontier - lines.base)
  end
  set_counter(lines, 'checked', lines.base + position)
end

if has_lines(queue) then
  even_if_full()
  local lines = open_lines(queue)
  if not bring_up_to_date(lines) and not hurried then return false end
  take_in_turn(lines)
  correct_some_slots(lines)
  close_if_empty(lines)
end
local needs_another_run = opened[queue]
if not opened[queue] and count < limit then needs_another_run = not take_from_the_front() end
if count > 0 then
  mark_busy(queue)
elseif needs_another_run then
  return false
end
return reply
