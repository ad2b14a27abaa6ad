-- Applies a change, unless something that it was worked out from has changed since.
-- Writes: every key in keys.lua. Returns 1, or 0 on a conflict.
-- Running it twice is safe: what it read has then changed, and its claims are gone.
local stamp, pushes, read_records, read_jobs, records, finished, moves, wakes = unpack(args)
local CENTURY = 3153600000
local REGISTRY = {
  scheduled = 'scheduled:', failed = 'failed:', stopped = 'failed:',
  finished = 'finished:', canceled = 'canceled:', deferred = 'deferred:',
}
local hint  -- for idle workers: the one queue that has a new job, or '' to make them poll

for _, seen in ipairs(read_records) do
  if record(seen[1]) ~= seen[2] then return 0 end
end
for _, seen in ipairs(read_jobs) do
  local job = call('HMGET', JOB .. seen[1], 'status', 'fq_token')
  if job[1] ~= seen[2] or job[2] ~= seen[3] then return 0 end
end

if #pushes == 0 or #finished > 0 or #moves > 0 then even_if_full() end

for _, written in ipairs(records) do
  local key, value, ttl = unpack(written)
  if key == 'control' then hint = '' end
  if value then
    call('HSET', RECORDS, key, value)
    call('ZADD', KEYS_IN_ORDER, 0, key)
  else
    call('HDEL', RECORDS, key)
    call('ZREM', KEYS_IN_ORDER, key)
  end
  if ttl then call('ZADD', EXPIRY, now + ttl, key) else call('ZREM', EXPIRY, key) end
end

for _, group in ipairs(finished) do
  local wip, token, ids = P .. 'wip:' .. group[1], ':' .. group[2], group[3]
  local members, keys = {}, {}
  for i, id in ipairs(ids) do members[i] = id .. token end
  for i, held in ipairs(call('ZMSCORE', wip, unpack(members))) do
    if held then keys[#keys + 1] = JOB .. ids[i] end
  end
  if #keys > 0 then
    call('DEL', unpack(keys))
    call('ZREM', wip, unpack(members))
  end
end

local function place(id, queue, status, due, token, front)
  if status == 'queued' then
    call(front and 'LPUSH' or 'RPUSH', P .. 'queue:' .. queue, id)
  elseif status == 'started' then
    call('ZADD', P .. 'wip:' .. queue, '+inf', id .. ':' .. token)
    call('HSET', JOB .. id, 'fq_token', token)
  else
    call('ZADD', P .. REGISTRY[status] .. queue, status == 'failed' and due + CENTURY or due, id)
  end
  if status == 'queued' or status == 'scheduled' then
    hint = status == 'queued' and (hint or queue) == queue and queue or ''
  end
end

local function move(id, queue, token, status, notes, delay, label, front, traceback)
  local key = JOB .. id
  if token ~= '' and status ~= 'started' then call('ZREM', P .. 'wip:' .. queue, id .. ':' .. token) end
  local was, owner, old_label, due = unpack(call('HMGET', key, 'status', 'fq_token', 'fq_label', 'fq_due'))
  if not was or (was == 'started' and owner or '') ~= token then return end
  if notes then call('HSET', key, 'fq_notes', notes) end
  if status == 'started' then return end

  if was == 'queued' then call('LREM', P .. 'queue:' .. queue, 1, id) end
  if REGISTRY[was] then call('ZREM', P .. REGISTRY[was] .. queue, id) end
  if old_label then unlabel(id, old_label) end
  if not status then return call('DEL', key, P .. 'results:' .. id) end

  due = front and tonumber(due) or now + delay
  call('HDEL', key, 'fq_token')
  call('HSET', key, 'status', status, 'fq_due', due)
  place(id, queue, status, due, token, front)
  if status == 'finished' or status == 'canceled' then
    call('PEXPIRE', key, math.ceil(delay * 1000))
    call('DEL', P .. 'results:' .. id)
  else
    call('PERSIST', key)
  end
  if status ~= 'queued' and status ~= 'scheduled' then call('HSET', key, 'ended_at', stamp) end
  if traceback then
    call('XADD', P .. 'results:' .. id, 'MAXLEN', 10, '*', 'type', 2, 'exc_string', traceback)
  end
  if label ~= '' then
    call('HSET', key, 'fq_label', label)
    call('ZADD', P .. 'fq:label:' .. label, 0, id)
    call('SADD', P .. 'fq:labels', label)
  end
end
for _, arguments in ipairs(moves) do move(unpack(arguments)) end

local listed
for _, message in ipairs(pushes) do
  local id, queue, data, title, timeout, delay, token = unpack(message)
  if call('EXISTS', JOB .. id) == 0 then
    local status = token ~= '' and 'started' or delay > 0 and 'scheduled' or 'queued'
    call('HSET', JOB .. id, 'data', data, 'origin', queue, 'status', status, 'timeout', timeout,
      'description', title, 'created_at', stamp, 'enqueued_at', stamp, 'fq_due', now + delay)
    place(id, queue, status, now + delay, token)
    if listed ~= queue then call('SADD', P .. 'queues', P .. 'queue:' .. queue) end
    listed = queue
  end
end

for _, wake in ipairs(wakes) do
  local label, count = unpack(wake)
  while count > 0 do
    local id = call('ZRANGE', P .. 'fq:label:' .. label, 0, 0)[1]
    if not id then break end
    unlabel(id, label)
    local status, queue = unpack(call('HMGET', JOB .. id, 'status', 'origin'))
    if status == 'scheduled' then
      move(id, queue, '', 'queued', false, 0, '')
      count = count - 1
    end
  end
end

if hint then call('PUBLISH', P .. 'fq:wake', hint) end
return 1
