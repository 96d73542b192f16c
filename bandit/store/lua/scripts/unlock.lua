-- Releases a lock, unless it has expired and someone else holds it now.
if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end
