-- Reads some fields of some jobs. Writes nothing. Returns a list of values for each job.
local ids, fields = unpack(args)
local reply = {}
for i, id in ipairs(ids) do reply[i] = call('HMGET', JOB .. id, unpack(fields)) end
return reply
