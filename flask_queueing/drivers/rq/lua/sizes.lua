-- Counts the jobs in some places, each a queue and a status. Writes nothing. Returns the numbers.
-- A key that cannot be read counts as empty here, and probe.lua reports it.
local reply = {}
for i, wanted in ipairs(args[1]) do
  local queue, status = unpack(wanted)
  local key = place_of(queue, status)
  local size = read_or(0, status == 'queued' and 'LLEN' or 'ZCARD', key)
  -- As in RQ, an ended job is gone once its score has passed, and a negative score never passes.
  if size > 0 and (status == 'failed' or status == 'finished' or status == 'canceled') then
    size = size - call('ZCOUNT', key, 0, now)
  end
  reply[i] = size
end
return reply
