-- Deletes the stream entries up to `last_id`, which are durable in a file. `next_id` follows it.
local OUTBOX, LOG = unpack(KEYS)
local last_id, expected_reply, next_id = unpack(ARGV)

-- The entry is missing or different if another worker has trimmed it, if the experiment has been
-- deleted, or if it was read before a failover.
local entry = redis.call('XRANGE', LOG, last_id, last_id)[1]
if not entry then return end
local _, head, _, reply = unpack(entry[2])
if reply ~= expected_reply then return end

-- The head has the outbox's totals up to this entry. Entries of format 1 have no byte total.
local _, event_total, byte_total = unpack(cmsgpack.unpack(head))
redis.call('XTRIM', LOG, 'MINID', next_id) -- first, so that a full server accepts the rest
redis.call('HSET', OUTBOX, 'drained', event_total)
if byte_total then redis.call('HSET', OUTBOX, 'drained_bytes', byte_total) end
