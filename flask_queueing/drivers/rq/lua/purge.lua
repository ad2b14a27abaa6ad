-- Drops expired records, and the registry entries of kept jobs that Redis has expired.
-- Writes: the record keys, finished:<q>, canceled:<q>. Returns 1 if there may be more.
local limit = args[1]
local keys = call('ZRANGEBYSCORE', EXPIRY, '-inf', now, 'LIMIT', 0, limit)
if #keys > 0 then
  call('HDEL', RECORDS, unpack(keys))
  call('ZREM', KEYS_IN_ORDER, unpack(keys))
  call('ZREM', EXPIRY, unpack(keys))
end

local most = #keys
for _, queue in ipairs(queue_names()) do
  for _, registry in ipairs({ P .. 'finished:' .. queue, P .. 'canceled:' .. queue }) do
    local removed = 0
    for _, id in ipairs(call('ZRANGEBYSCORE', registry, 0, now, 'LIMIT', 0, limit)) do
      if call('EXISTS', JOB .. id) == 0 then removed = removed + call('ZREM', registry, id) end
    end
    most = math.max(most, removed)
  end
end
return most == limit and 1 or 0
