-- Opens every script. ARGV[1] is RQ's key prefix, ARGV[2] the script's arguments as MessagePack.
--
-- RQ's keys:
--   queues               set     the keys of all queues
--   queue:<q>            list    ids of queued jobs
--   scheduled:<q>        zset    ids of delayed jobs, by when they are due
--   wip:<q>              zset    "<id>:<token>" of running jobs, at +inf, which RQ never expires
--   failed:<q>           zset    ids, by when they failed plus a century
--   finished:<q>         zset    ids of kept jobs, by when they expire
--   canceled:<q>         zset    the same, for cancelled jobs
--   job:<id>             hash    RQ's fields, and fq_due, fq_token, fq_notes, fq_label
--   results:<id>         stream  the traceback, where RQ's tools look for it
-- Ours:
--   fq:records           hash    every record
--   fq:keys              zset    their keys, in order
--   fq:expiry            zset    the keys of those that expire, by when
--   fq:labels            set     the labels in use
--   fq:label:<label>     zset    ids of the jobs with that label, in order
--   fq:wake              channel tells idle workers to look
local call = redis.call
local P = ARGV[1] .. ':'
local JOB, RECORDS, KEYS_IN_ORDER, EXPIRY = P .. 'job:', P .. 'fq:records', P .. 'fq:keys', P .. 'fq:expiry'
local args = cmsgpack.unpack(ARGV[2])
local time = call('TIME')
local now = time[1] + time[2] / 1e6

-- A full Redis refuses a script only at its first write. Workers must get through, to empty it.
local function even_if_full() call('DEL', P .. 'fq:nothing') end

local function record(key)
  local value = call('HGET', RECORDS, key)
  local expires = value and call('ZSCORE', EXPIRY, key)
  if expires and tonumber(expires) <= now then return false end
  return value
end

local function unlabel(id, label)
  local key = P .. 'fq:label:' .. label
  call('ZREM', key, id)
  if call('EXISTS', key) == 0 then call('SREM', P .. 'fq:labels', label) end
  call('HDEL', JOB .. id, 'fq_label')
end

local function queue_names()
  local names = call('SMEMBERS', P .. 'queues')
  for i, key in ipairs(names) do names[i] = key:sub(#P + #'queue:' + 1) end
  return names
end
