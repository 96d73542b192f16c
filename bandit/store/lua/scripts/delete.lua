-- Moves an experiment's record to the trash if its version is the expected one.
-- Returns 1 if it did, else 0.
local STATE, TRASH = unpack(KEYS)
local expected_version, incarnation = unpack(ARGV)

local version, record = unpack(redis.call('HMGET', STATE, 'version', 'record'))
if version ~= expected_version then return 0 end
redis.call('UNLINK', STATE) -- first, so that the script is accepted at maxmemory
redis.call('HSET', TRASH, incarnation, record)
return 1
