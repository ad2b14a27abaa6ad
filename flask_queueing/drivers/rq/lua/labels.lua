-- Counts the jobs under each label with a prefix. RQ's own tools requeue and delete jobs without
-- knowing of labels, so a sample of each label's entries is checked, and stale ones are dropped.
-- Writes: the label keys, job:<id>. Returns how many were dropped, then label, count, ...
local prefix, budget = unpack(args)
local labels, reply = {}, { 0 }
for _, label in ipairs(call('SMEMBERS', P .. 'fq:labels')) do
  if label:sub(1, #prefix) == prefix then labels[#labels + 1] = label end
end

for _, label in ipairs(labels) do
  local key, of_failures = P .. 'fq:label:' .. label, label:find('^failed:')
  for _, id in ipairs(read_or({}, 'ZRANDMEMBER', key, math.ceil(budget / #labels))) do
    local status = job_fields(id, 'status')[1]
    if not status or (of_failures and status ~= 'failed') then
      unlabel(id, label)
      reply[1] = reply[1] + 1
    end
  end
  local count = read_or(0, 'ZCARD', key)
  if count > 0 then
    reply[#reply + 1] = label
    reply[#reply + 1] = count
  end
end
return reply
