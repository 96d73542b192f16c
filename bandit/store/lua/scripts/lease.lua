-- Acquires or renews LOCK for `token`. Returns 0 if another token holds it.
local LOCK = KEYS[1]
local token, duration_ms = unpack(ARGV)

if (redis.call('GET', LOCK) or token) ~= token then return 0 end
redis.call('DEL', LOCK) -- a full server accepts a script's writes only after a deletion
redis.call('SET', LOCK, token, 'PX', duration_ms)
return 1
