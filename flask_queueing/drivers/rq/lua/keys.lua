-- Opens every script. In most, queues.lua, ranking.lua and writes.lua follow; see link.py.
-- ARGV[1] is RQ's key prefix, and ARGV[2] holds the script's arguments as MessagePack.
--
-- RQ's keys:
--   queues               set     the keys of the queues that RQ's tools list
--   queue:<q>            list    ids of queued jobs
--   scheduled:<q>        zset    ids of delayed jobs, by when they are due
--   ready:<q>            zset    ids of jobs that RQ's own code is about to queue
--   wip:<q>              zset    "<id>:<token>" of running jobs, by when their lease ends. Those
--                                of our workers are at +inf, so RQ never takes them.
--   failed:<q>           zset    ids, by when they expire: for ours, a century after the failure
--   finished:<q>         zset    ids of kept jobs, by when they expire
--   canceled:<q>         zset    the same, for cancelled jobs
--   job:<id>             hash    RQ's fields, and fq_due, fq_token, fq_notes, fq_label, fq_keep_for,
--                                and fq_line if it has a priority or a fair key
--   results:<id>         stream  the traceback, where RQ's tools look for it
-- Ours:
--   fq:records           hash    every record
--   fq:keys              zset    their keys, in order
--   fq:expiry            zset    the keys of those that expire, by when
--   fq:labels            set     the labels in use
--   fq:label:<label>     zset    ids of the jobs with that label, in order
--   fq:busy              set     the keys of the queues with queued, delayed or running jobs
--   fq:resting           zset    the keys of the other queues, in order
--   fq:follow-ups        zset    ids of the jobs that RQ's own code has to look at, in turn
--   fq:wake              channel tells idle workers to look
-- The lines of a queue whose jobs have priorities or fair keys (see ranking.lua):
--   fq:ranked            set     the names of those queues
--   fq:lines:<q>         hash    its counters
--   fq:turns:<q>         zset    its lines, the next to be served first
--   fq:line:<q>\n<line>  zset    ids of the jobs in one line, in order
--   fq:line-of:<q>       hash    the line of each job that is in one
--   fq:slot-of:<q>       hash    where in queue:<q> each of them was last seen
--   fq:due-of:<q>        zset    their ids, oldest first
--   fq:key-sizes:<q>     zset    the fair keys, by how many of them each has
-- A change that is too large for one script (see staging.py):
--   fq:stage             hash    its id, its state, and when it was committed
--   fq:stage:reads       set     the keys of the records that it has read
--   fq:stage:records     hash    the records that it writes
--   fq:stage:pushes      list    its new jobs, a chunk to each entry
--   fq:committed:<id>    string  tells a dispatcher whose reply was lost that it was committed
local call = redis.call
local P = ARGV[1] .. ':'
local JOB, RECORDS = P .. 'job:', P .. 'fq:records'
local QUEUE, LISTED = P .. 'queue:', P .. 'queues'
local BUSY, RESTING = P .. 'fq:busy', P .. 'fq:resting'
local KEYS_IN_ORDER, EXPIRY = P .. 'fq:keys', P .. 'fq:expiry'
local FOLLOW_UPS, STAGE = P .. 'fq:follow-ups', P .. 'fq:stage'
local STAGED_READS, STAGED_RECORDS = STAGE .. ':reads', STAGE .. ':records'
local STAGED_PUSHES = STAGE .. ':pushes'
local args = cmsgpack.unpack(ARGV[2])
local time = call('TIME')
local now = time[1] + time[2] / 1e6

-- A full Redis refuses a script only at its first write. Workers must get through, to empty it.
local function even_if_full() call('DEL', P .. 'fq:nothing') end

-- Like `even_if_full`, for writes that can wait while Redis takes none.
local function may_write() return redis.pcall('DEL', P .. 'fq:nothing') == 0 end

local function is_error(reply) return type(reply) == 'table' and reply.err ~= nil end

-- A read that gives `fallback` if its key is of the wrong type, or is forbidden to this user.
local function read_or(fallback, ...)
  local reply = redis.pcall(...)
  if is_error(reply) then return fallback end
  return reply
end

-- Some fields of a job. A job whose key has been overwritten with another type counts as gone.
local function job_fields(id, ...)
  local reply = redis.pcall('HMGET', JOB .. id, ...)
  if not is_error(reply) then return reply end
  if reply.err:find('WRONGTYPE') then return call('HMGET', P .. 'fq:nothing', ...) end
  return call('HMGET', JOB .. id, ...) -- This raises the error.
end

-- Stores a new job's hash. An id that is stored already is left alone, and gives false.
local function add_job(id, queue, data, title, timeout, status, due, stamp)
  local key = JOB .. id
  if call('EXISTS', key) == 1 then return false end
  call('HSET', key, 'data', data, 'origin', queue, 'status', status, 'timeout', timeout,
    'description', title, 'created_at', stamp, 'enqueued_at', stamp, 'fq_due', due)
  return true
end

-- Makes RQ's tools list a queue, and our workers poll it. See queues.lua.
local function mark_busy(queue)
  call('SADD', LISTED, QUEUE .. queue)
  if call('SADD', BUSY, QUEUE .. queue) == 1 then call('ZREM', RESTING, QUEUE .. queue) end
end

-- A user who may use no channel sends no hint. Workers then find the jobs at their next poll.
local function wake_workers(queue) redis.pcall('PUBLISH', P .. 'fq:wake', queue) end

-- The large change that is under way. Its fields are false if there is none.
local known_stage
local function stage()
  if not known_stage then
    local fields = call('HMGET', STAGE, 'id', 'state', 'committed_at')
    known_stage = { id = fields[1], state = fields[2], committed_at = tonumber(fields[3]) }
  end
  return known_stage
end

-- A record's value, or false. Staged records count from the moment that they are committed.
local function record(key)
  local staged = stage().state == 'committed' and call('HGET', STAGED_RECORDS, key)
  if staged then
    local value, ttl = cmsgpack.unpack(staged)
    return (not ttl or stage().committed_at + ttl > now) and value
  end
  local value = call('HGET', RECORDS, key)
  local expires = value and call('ZSCORE', EXPIRY, key)
  if expires and tonumber(expires) <= now then return false end
  return value
end

-- Whether each of these records, given as a key and a value, still has that value.
local function records_are_still(seen)
  for _, pair in ipairs(seen) do
    if record(pair[1]) ~= pair[2] then return false end
  end
  return true
end

