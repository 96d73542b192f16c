-- The context of a script on one round's data.
-- KEYS: RoundKeys, then the keys that items refer to by index. ARGV[1]: settings (settings.py).
local time = redis.call('TIME')
local round = {
  settings = cmsgpack.unpack(ARGV[1]),
  now = time[1] * 1000 + math.floor(time[2] / 1000), -- every time in a script is in ms
}

-- Returns `number` as an argument of a command. Redis's own conversion is several times slower.
function round.format_integer(number) return string.format('%d', number) end

-- Returns the MessagePack value in `field` of the hash `key`, or false.
function round.load_value(key, field)
  local packed = redis.call('HGET', key, field)
  return packed and cmsgpack.unpack(packed)
end

return round
