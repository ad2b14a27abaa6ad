-- Tries what dispatchers and workers need, for `flask queue doctor`. It changes nothing.
-- Returns why Redis takes no write, whether it may send a hint, and then each key of these queues
-- that cannot be used, with the error.
local write = redis.pcall('SET', P .. 'fq:nothing', '', 'XX')
local publish = redis.pcall('PUBLISH', P .. 'fq:wake', '')
local errors = {}

for _, queue in ipairs(args[1]) do
  for status in pairs(PLACE) do
    local key = place_of(queue, status)
    local size = redis.pcall(status == 'queued' and 'LLEN' or 'ZCARD', key)
    if is_error(size) then
      errors[#errors + 1] = key
      errors[#errors + 1] = size.err
    end
  end
end
return { is_error(write) and write.err, not is_error(publish), errors }
