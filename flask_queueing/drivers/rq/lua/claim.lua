-- Moves jobs from a queue to its started registry in one step, so that no crash can lose one.
-- Writes: queue:<q>, wip:<q>, job:<id>, and the label keys. Returns id, data, notes, due, ...
-- If the reply is lost, the worker finds the jobs by their token and hands them back.
local queue, limit, room, token = unpack(args)
local claimed, members, c, m = {}, {}, 0, 0

if call('EXISTS', P .. 'suspended') == 1 then return {} end
even_if_full()
local list, looked_at = P .. 'queue:' .. queue, 0
for _, id in ipairs(call('LRANGE', list, 0, limit - 1)) do
  if room <= 0 then break end
  looked_at = looked_at + 1
  local key = JOB .. id
  local job = call('HMGET', key, 'status', 'data', 'fq_notes', 'fq_due', 'fq_label')
  if job[1] and job[1] ~= 'started' then
    call('HSET', key, 'status', 'started', 'fq_token', token)
    if job[5] then unlabel(id, job[5]) end
    members[m + 1], members[m + 2] = '+inf', id .. ':' .. token
    claimed[c + 1], claimed[c + 2], claimed[c + 3], claimed[c + 4] = id, job[2], job[3], job[4]
    m, c, room = m + 2, c + 4, room - #(job[2] or '')
  end
end
call('LTRIM', list, looked_at, -1)
if m > 0 then call('ZADD', P .. 'wip:' .. queue, unpack(members)) end
return claimed
