-- Moves jobs from a queue to its started registry in one step, so that no crash can lose one.
-- Writes: queue:<q>, wip:<q>, job:<id>, and the label keys. Returns id, data, notes, due, ...
-- If the reply is lost, the worker finds the jobs by their token and hands them back.
local queue, limit, room, token = unpack(args)
local list, taken, looked_at = place_of(queue, 'queued'), {}, 0
if call('EXISTS', P .. 'suspended') == 1 or not is_usable(queue) then return {} end

-- All the reading comes first, so that an error in it leaves the queue as it was.
local seen = {}
for _, id in ipairs(call('LRANGE', list, 0, limit - 1)) do
  if room <= 0 then break end
  looked_at = looked_at + 1
  local job = job_fields(id, 'status', 'data', 'fq_notes', 'fq_due', 'fq_label')
  if job[1] and job[1] ~= 'started' and not seen[id] then
    job.id, seen[id] = id, true
    taken[#taken + 1] = job
    room = room - #(job[2] or '')
  end
end

even_if_full()
local reply, members = {}, {}
for i, job in ipairs(taken) do
  local _, data, notes, due, label = unpack(job)
  call('HSET', JOB .. job.id, 'status', 'started', 'fq_token', token)
  if label then unlabel(job.id, label) end
  members[2 * i - 1], members[2 * i] = '+inf', job.id .. ':' .. token
  reply[4 * i - 3], reply[4 * i - 2], reply[4 * i - 1], reply[4 * i] = job.id, data, notes, due
end
call('LTRIM', list, looked_at, -1)
if #taken > 0 then
  call('ZADD', place_of(queue, 'started'), unpack(members))
  mark_busy(queue)
end
return reply
