-- Reads records, by their keys or by a range of keys. Writes nothing. Returns key, value, ...
local keys, low, high, offset, limit, reverse = unpack(args)
if low then
  keys = reverse and call('ZREVRANGEBYLEX', KEYS_IN_ORDER, high, low, 'LIMIT', offset, limit)
    or call('ZRANGEBYLEX', KEYS_IN_ORDER, low, high, 'LIMIT', offset, limit)
end

local reply = {}
for _, key in ipairs(keys) do
  local value = record(key)
  if value then
    reply[#reply + 1] = key
    reply[#reply + 1] = value
  end
end
return reply
