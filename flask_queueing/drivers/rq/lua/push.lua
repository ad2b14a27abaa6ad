-- Stores new jobs that are due at once, for one queue, and have neither a priority nor a fair key.
-- Most dispatches are of this kind. apply.lua stores all others.
-- Writes: the keys of the jobs, queue:<q>, queues, fq:busy and fq:resting.
local stamp, queue, jobs = unpack(args)
local list, due, ids = QUEUE .. queue, string.format('%.17g', now), {}
call('LLEN', list) -- If the key is of the wrong type or is forbidden, this raises before any write.

for _, job in ipairs(jobs) do
  local id, data, title, timeout = unpack(job)
  if add_job(id, queue, data, title, timeout, 'queued', due, stamp) then ids[#ids + 1] = id end
end
if #ids == 0 then return end
call('RPUSH', list, unpack(ids))
mark_busy(queue)
wake_workers(queue)
