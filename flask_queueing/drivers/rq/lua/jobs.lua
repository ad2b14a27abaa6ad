-- Reads some fields of some jobs. Writes nothing. Returns a list of values for each job, or nil
-- if a job that it does not find may be part of a committed change that is still on the stage.
local ids, fields = unpack(args)
local reply = {}
for i, id in ipairs(ids) do
  reply[i] = job_fields(id, unpack(fields))
  local may_be_staged = not reply[i][1] and stage().state == 'committed'
  if may_be_staged and call('EXISTS', JOB .. id) == 0 then return false end
end
return reply
