-- Lists the claims of our workers. First it takes over what dead stock workers have left.
-- Writes: wip:<q>, queue:<q>, job:<id>, and RQ's executions. Returns "<id>:<token>", ...
local turn = args[1]

local function is_held_by_another(wip, id)
  for _, member in ipairs(call('ZRANGEBYSCORE', wip, '(' .. now, '+inf')) do
    if member:sub(1, #id + 1) == id .. ':' then return true end
  end
  return false
end

-- The worker had stored all that follows from the job's ending, and died before RQ moved the job.
local function finish(id, queue, keep_for)
  call('HSET', JOB .. id, 'status', 'finished', 'fq_due', now + keep_for)
  call('PEXPIRE', JOB .. id, math.ceil(keep_for * 1000))
  call('DEL', P .. 'results:' .. id)
  if keep_for > 0 then place(id, queue, 'finished', now + keep_for) end
end

-- A stock worker renews its job's lease while it lives. Once the lease has ended, the job gets a
-- token whose worker does not exist, and is then rescued like that of any dead worker.
local function take_over(queue, member)
  local wip, list = place_of(queue, 'started'), place_of(queue, 'queued')
  local id, execution = member:match('^([^:]*):?(.*)$')
  local status, keep_for = unpack(job_fields(id, 'status', 'fq_keep_for'))
  call('ZREM', wip, member)
  call('ZREM', P .. 'executions:' .. id, execution)
  if status == 'started' and keep_for then
    finish(id, queue, tonumber(keep_for))
  elseif status == 'started' and not is_held_by_another(wip, id) then
    place(id, queue, 'started', now, 'rq-' .. execution .. '.0.0')
  elseif status == 'queued' and not call('LPOS', list, id) then -- It died before it began the job.
    call('LREM', intermediate_list(queue), 1, id)
    place(id, queue, 'queued', now, '', true)
  end
end

local function take_over_from_stock_workers(queue)
  local ended = call('ZRANGEBYSCORE', place_of(queue, 'started'), 0, now, 'LIMIT', 0, 500)
  local rq_is_at_it = #ended > 0 and call('EXISTS', P .. 'clean_started_registry:' .. queue) == 1
  if #ended > 0 and not rq_is_at_it and may_write() then
    for _, member in ipairs(ended) do take_over(queue, member) end
  end
  -- A job that was only popped has no lease, so it waits until no stock worker is left to have it.
  local popped = read_or({}, 'LRANGE', intermediate_list(queue), 0, -1)
  if #popped > 0 and not has_stock_worker(queue) and may_write() then
    call('DEL', intermediate_list(queue))
    for _, id in ipairs(popped) do
      if job_fields(id, 'status')[1] == 'queued' then place(id, queue, 'queued', now, '', true) end
    end
  end
end

local reply = {}
for _, queue in ipairs(busy_queues(turn)) do
  local wip = place_of(queue, 'started')
  if read_or(0, 'EXISTS', wip, intermediate_list(queue)) > 0 and is_usable(queue) then
    take_over_from_stock_workers(queue)
    for _, member in ipairs(call('ZRANGEBYSCORE', wip, '+inf', '+inf')) do
      reply[#reply + 1] = member
    end
  end
end
send_hint()
return reply
