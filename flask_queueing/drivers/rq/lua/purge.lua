-- Drops expired records, the registry entries of jobs that Redis has expired, and empty queues.
-- Writes: the record keys, the registries of ended jobs, fq:follow-ups, the keys of lines, and the
-- lists of queues.
-- Returns 1 if there may be more.
local limit, turn = unpack(args)
local keys = call('ZRANGEBYSCORE', EXPIRY, '-inf', now, 'LIMIT', 0, limit)
if #keys > 0 then
  call('HDEL', RECORDS, unpack(keys))
  call('ZREM', KEYS_IN_ORDER, unpack(keys))
  call('ZREM', EXPIRY, unpack(keys))
end

local removed = 0
local function tidy(queue)
  for _, status in ipairs({ 'finished', 'canceled', 'failed' }) do
    local registry = place_of(queue, status)
    for _, id in ipairs(read_or({}, 'ZRANGEBYSCORE', registry, 0, now, 'LIMIT', 0, limit)) do
      if removed >= limit then return end
      if call('EXISTS', JOB .. id) == 0 then removed = removed + call('ZREM', registry, id) end
    end
  end
  -- A process that died between two of RQ's steps may have left dependents here.
  for _, id in ipairs(read_or({}, 'ZRANGE', place_of(queue, 'ready_to_enqueue'), 0, limit - 1)) do
    if may_write() then note_for_rq(id) end
  end
end

for _, queue in ipairs(busy_queues(turn, true)) do tidy(queue) end
for _, window in ipairs(resting_windows(turn)) do
  for _, queue in ipairs(window) do
    tidy(queue)
    forget_if_empty(queue)
  end
end
local has_more = false
for _, queue in ipairs(call('SMEMBERS', RANKED)) do
  if not has_more and is_usable(queue) and may_write() then
    has_more = select(2, drop_the_taken(open_lines(queue)))
  end
end
return (#keys == limit or removed == limit or has_more) and 1 or 0
