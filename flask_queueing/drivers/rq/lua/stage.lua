-- Stores one chunk of a large change where no worker sees it. The first chunk takes the stage.
-- Writes: the stage keys, which all expire unless apply.lua commits them.
-- Returns 'stored', 'conflict', or 'taken' if another change has the stage.
local id, is_first, lease, urgent, read_records, records, pushes = unpack(args)

if stage().id ~= id then
  if not is_first then return redis.error_reply('LAPSED stage') end
  if stage().id then return 'taken' end
end
if stage().state == 'outdated' or not records_are_still(read_records) then return 'conflict' end
check_pushes(pushes)

if urgent then even_if_full() end
call('HSET', STAGE, 'id', id, 'state', 'open')
if is_first then call('UNLINK', STAGED_READS, STAGED_RECORDS, STAGED_PUSHES) end
for _, seen in ipairs(read_records) do call('SADD', STAGED_READS, seen[1]) end
for _, written in ipairs(records) do
  local key, value, ttl = unpack(written)
  call('HSET', STAGED_RECORDS, key, cmsgpack.pack(value, ttl))
end
if #pushes > 0 then call('RPUSH', STAGED_PUSHES, cmsgpack.pack(pushes)) end
for _, key in ipairs({ STAGE, STAGED_READS, STAGED_RECORDS, STAGED_PUSHES }) do
  call('PEXPIRE', key, math.ceil(lease * 1000))
end
return 'stored'
