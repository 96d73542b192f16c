-- The ids of the events that have counted, each with the second at which it did.
local round = require('round')

local settings, now = round.settings, round.now
local events = {}
local second, shared_ttl = round.format_integer(now / 1000), round.format_integer(settings.event_key_ttl)

function events.contains(key, field) return redis.call('HEXISTS', key, field) == 1 end

-- Stores `field` in a hash that expires `ttl` ms after its last event. Returns whether it is new.
function events.store(key, field, ttl)
  if redis.call('HSETNX', key, field, second) == 0 then return false end
  redis.call('PEXPIRE', key, ttl)
  return true
end

-- Like `store`, in a shared hash. One that keeps receiving events never expires, so its old events
-- are found by sampling, two for each new one.
function events.store_shared(key, field)
  local is_new = events.store(key, field, shared_ttl)
  if is_new and string.byte(field, -1) % 4 == 0 then
    local cutoff = (now - settings.event_ttl) / 1000
    local sample = redis.call('HRANDFIELD', key, '8', 'WITHVALUES')
    for index = 1, #sample, 2 do
      if sample[index + 1] + 1 < cutoff then redis.call('HDEL', key, sample[index]) end
    end
  end
  return is_new
end

return events
