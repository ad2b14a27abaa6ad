-- Queues the delayed jobs that are due, and says how long until each queue's next job.
-- Writes: scheduled:<q>, queue:<q>, job:<id>. Returns control, suspended, queue, wait, ...
local reply = { record(args[1]), call('EXISTS', P .. 'suspended') }

for _, queue in ipairs(queue_names()) do
  local scheduled, list = P .. 'scheduled:' .. queue, P .. 'queue:' .. queue
  local due = tonumber(call('ZRANGE', scheduled, 0, 0, 'WITHSCORES')[2])
  -- RQ's scheduler does this in several steps. Racing it would queue a job twice, so it goes first.
  local lag = due and due <= now and call('EXISTS', P .. 'scheduler-lock:' .. queue) * 3 or 0
  if due and due + lag <= now then
    local ids = call('ZRANGEBYSCORE', scheduled, '-inf', now - lag, 'LIMIT', 0, 500)
    even_if_full()
    for _, id in ipairs(ids) do
      if call('EXISTS', JOB .. id) == 1 then call('HSET', JOB .. id, 'status', 'queued') end
    end
    call('RPUSH', list, unpack(ids))
    call('ZREM', scheduled, unpack(ids))
  end
  local head = call('LINDEX', list, 0)
  if head then
    due, lag = math.min(tonumber(call('HGET', JOB .. head, 'fq_due')) or now, now), 0
  end
  if due then
    reply[#reply + 1] = queue
    reply[#reply + 1] = tostring(due + lag - now)
  end
end
return reply
