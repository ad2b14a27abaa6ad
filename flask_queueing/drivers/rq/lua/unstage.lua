-- Moves one chunk of a committed change to its place: the records first, and then the jobs.
-- Writes: the stage keys, the record keys, and the keys of new jobs. Returns 1 if more is left.
-- Any number of processes may run it at once.
local limit, room = unpack(args)
if stage().state ~= 'committed' then return 0 end
even_if_full()
now = stage().committed_at -- Delays and lifetimes count from the commit.

local keys = call('HRANDFIELD', STAGED_RECORDS, limit)
for _, key in ipairs(keys) do
  if room <= 0 then break end
  local staged = call('HGET', STAGED_RECORDS, key)
  write_record(key, cmsgpack.unpack(staged))
  room = room - #staged
end

local chunk = #keys == 0 and call('LINDEX', STAGED_PUSHES, 0)
if chunk then
  local pushes = cmsgpack.unpack(chunk)
  check_pushes(pushes)
  push_all(pushes, call('HGET', STAGE, 'stamp'))
  call('LPOP', STAGED_PUSHES)
end
send_hint()

if call('EXISTS', STAGED_RECORDS, STAGED_PUSHES) > 0 then return 1 end
clear_stage()
return 0
