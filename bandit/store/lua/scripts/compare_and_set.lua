-- Replaces an experiment's record if its version is the expected one ('' expects no record), and
-- appends to its archive. Returns 1 if it did, else 0.
local STATE, ROUNDS, ARMS, STEPS, TRIMMED_STEPS = unpack(KEYS)
local expected_version, version, record, round_number, report, max_trimmed_steps = unpack(ARGV, 1, 6)
local rounds, arms, steps, trimmed_steps = unpack(ARGV, 7, 10) -- JSON arrays

if (redis.call('HGET', STATE, 'version') or '') ~= expected_version then return 0 end
-- Scripts do not roll back, so everything is decoded before the first write.
rounds, arms = cjson.decode(rounds), cjson.decode(arms)
steps, trimmed_steps = cjson.decode(steps), cjson.decode(trimmed_steps)

-- At maxmemory a script may continue once it has written, and a removal is always accepted.
-- So an operator can still pause, conclude and delete.
if expected_version ~= '' then redis.call('HDEL', STATE, 'version') end
redis.call('HSET', STATE, 'version', version, 'record', record)
if report ~= '' then redis.call('HSETNX', STATE, 'report:' .. round_number, report) end
for _, pair in ipairs(rounds) do redis.call('HSET', ROUNDS, pair[1], pair[2]) end
for _, pair in ipairs(arms) do redis.call('HSET', ARMS, pair[1], pair[2]) end
for _, step in ipairs(steps) do redis.call('RPUSH', STEPS, step) end
for _, step in ipairs(trimmed_steps) do redis.call('RPUSH', TRIMMED_STEPS, step) end
redis.call('LTRIM', TRIMMED_STEPS, -tonumber(max_trimmed_steps), -1)
return 1
