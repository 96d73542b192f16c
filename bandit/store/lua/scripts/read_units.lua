-- Reads buckets of confirm units. One string is far cheaper to receive than a reply for each.
-- KEYS: the buckets. Returns each ConfirmUnit, as consecutive MessagePack values.
local buckets = {}
for index, key in ipairs(KEYS) do buckets[index] = table.concat(redis.call('HVALS', key)) end
return table.concat(buckets)
